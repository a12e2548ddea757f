"""Rotation about the centre of the image: by any angle, or by quarter turns."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fedcss.augmentations.base import Augmentation

if TYPE_CHECKING:
    from torch import Generator, Tensor


class Rotation(Augmentation):
    """Turns each image by a random angle."""

    degrees: Annotated[float, Field(gt=0, le=180)] = 30.0
    """The largest angle of a rotation, either way. 180 allows every direction."""

    def move(self, count: int, size: tuple[int, int], random: "Generator") -> "Tensor":
        import torch

        angles = (self.degrees * (2 * torch.rand(count, generator=random) - 1)).deg2rad()
        return _turns(angles.cos(), angles.sin())


class QuarterTurns(Augmentation):
    """Turns each image by 0, 90, 180 or 270 degrees, which loses nothing of a square one."""

    def move(self, count: int, size: tuple[int, int], random: "Generator") -> "Tensor":
        import torch

        angles = (90.0 * torch.randint(4, (count,), generator=random)).deg2rad()
        return _turns(angles.cos().round(), angles.sin().round())


def _turns(cosines: "Tensor", sines: "Tensor") -> "Tensor":
    maps = cosines.new_zeros(len(cosines), 2, 3)
    maps[:, 0, 0], maps[:, 0, 1], maps[:, 1, 0], maps[:, 1, 1] = cosines, -sines, sines, cosines
    return maps
