"""Scale jitter: the picture grows or shrinks within a frame of the same size."""

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from fedcss.augmentations.base import Augmentation
from fedcss.scenario.options import invalid

if TYPE_CHECKING:
    from torch import Generator, Tensor

Factor = Annotated[float, Field(ge=0.05, le=20)]


class Scale(Augmentation):
    """Zooms each image in or out, at a random place. Unlike a crop, it can make lesions smaller."""

    smallest: Factor = 0.5
    """The smallest factor by which an image's sides are multiplied."""
    largest: Factor = 1.25
    """The largest factor by which an image's sides are multiplied."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.smallest > self.largest:
            raise invalid([(("smallest",), f"must not be above largest, which is {self.largest}")])
        return self

    def move(self, count: int, size: tuple[int, int], random: "Generator") -> "Tensor":
        import torch

        draws = torch.rand(count, 3, generator=random)
        factors = self.smallest * (self.largest / self.smallest) ** draws[:, :1]
        shifts = (draws[:, 1:] - 0.5) * (1 - factors) * torch.tensor(size[::-1])
        return torch.cat([factors.expand(-1, 2).diag_embed(), shifts[..., None]], 2)
