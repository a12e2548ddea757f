"""Replay from GPNN (Granot et al., CVPR 2022), which rearranges the patches of an image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from fedcss.core.payloads import Arrays
from fedcss.replay.generator import Replay, ReplaySamples, Side

if TYPE_CHECKING:
    from torch import Tensor


class GPNN(Replay):
    """Each selected image rearranged from its own patches, with no training."""

    size: Side = 128
    coarsest: Annotated[int, Field(ge=7)] = 18
    """The least side of the coarsest level."""
    noise: NonNegativeFloat = 0.75
    """Added to the coarsest level, for pixels from 0 to 1."""
    alpha: PositiveFloat | None = None
    """A small one favours using every patch. By default, plain nearest neighbours."""

    def generate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> ReplaySamples:
        from fedcss.replay.one_by_one import generate_each

        return generate_each(self, self.size, self._rearrange, sources, seeds, draws)

    def _rearrange(self, picture: "Tensor", seed: int, draws: int) -> Arrays:
        import torch

        from fedcss.device import seeded
        from fedcss.replay.gpnn.patches import generate

        options = self.coarsest, self.noise, self.alpha or torch.inf, seeded(seed)
        samples = [generate((picture + 1) / 2, *options) for _ in range(draws)]
        return {"samples": 2 * torch.stack(samples) - 1}
