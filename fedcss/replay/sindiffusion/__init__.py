"""Replay from SinDiffusion (Wang et al., 2022), a diffusion model of one image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from fedcss.core.payloads import Arrays
from fedcss.core.seeds import derive_seed
from fedcss.replay.generator import Replay, ReplaySamples, Side

if TYPE_CHECKING:
    from torch import Tensor


class SinDiffusion(Replay):
    """One small diffusion model for each selected image."""

    size: Side = 128
    """Sources are reduced until their longer side has this many pixels."""
    iterations: PositiveInt = 2000
    """The iterations of training for each source's diffusion model."""
    width: Annotated[int, Field(ge=8, multiple_of=8)] = 64
    """The channels of the first level of the denoising U-Net."""
    batch_size: PositiveInt = 8
    """The noised copies of the source in each iteration of training."""
    learning_rate: PositiveFloat = 5e-4
    """The learning rate of the diffusion model."""
    sampling_steps: Annotated[int, Field(ge=1, le=1000)] = 100
    """The denoising steps that make one sample."""
    start: Annotated[float, Field(gt=0, le=1)] = 1.0
    """How far the source is noised before sampling starts. Below 1, samples keep its layout."""

    def generate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> ReplaySamples:
        from fedcss.replay.one_by_one import generate_each

        return generate_each(self, self.size, self._diffuse, sources, seeds, draws)

    def _diffuse(self, picture: "Tensor", seed: int, draws: int) -> Arrays:
        from fedcss.device import device, global_seed, seeded
        from fedcss.replay.sindiffusion.diffusion import Denoiser, fit, sample

        with global_seed(derive_seed(seed, "weights")):
            network = Denoiser(self.width).to(device())
        random = seeded(seed)
        fitted = fit(network, picture, self.iterations, self.batch_size, self.learning_rate, random)
        pictures = picture.expand(draws, *picture.shape)
        samples = sample(fitted, pictures, self.start, self.sampling_steps, random)
        return dict(fitted.state_dict()) | {"samples": samples}
