"""Replay from GPNN (Granot et al., CVPR 2022), which rearranges the patches of an image."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from fedcss.replay.generator import Side
from fedcss.replay.single_image import SingleImageGenerator

if TYPE_CHECKING:
    from torch import Generator, Tensor


class GPNN(SingleImageGenerator):
    """Each selected image rearranged from its own patches, with no training."""

    size: Side = 128
    """Sources are reduced until their longer side has this many pixels."""
    coarsest: Annotated[int, Field(ge=7)] = 18
    """The shorter side of the coarsest level of the pyramid has at least this many pixels."""
    noise: NonNegativeFloat = 0.75
    """The standard deviation of the noise on the coarsest level, where pixels run from 0 to 1."""
    alpha: PositiveFloat | None = None
    """The smaller this is, the more a sample must use every patch of its source.

    By default each patch simply takes its nearest neighbour.
    """

    def sample(self, source: "Tensor", draws: int, random: "Generator") -> "Tensor":
        import torch

        from fedcss.replay.gpnn.patches import generate

        options = self.coarsest, self.noise, self.alpha or torch.inf, random
        return torch.stack([generate(source, *options) for _ in range(draws)])
