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
    coarsest: Annotated[int, Field(ge=7)] = 18
    """The least side of the coarsest level."""
    noise: NonNegativeFloat = 0.75
    """Added to the coarsest level, for pixels from 0 to 1."""
    alpha: PositiveFloat | None = None
    """A small one favours using every patch. By default, plain nearest neighbours."""

    def sample(self, source: "Tensor", draws: int, random: "Generator") -> "Tensor":
        import torch

        from fedcss.replay.gpnn.patches import generate

        options = self.coarsest, self.noise, self.alpha or torch.inf, random
        return torch.stack([generate(source, *options) for _ in range(draws)])
