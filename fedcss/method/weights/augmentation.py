"""Augmenting a whole batch at once, on its own device.

A view is an affine map from each place in the result to the place in the image that it shows. Both
run from -1 to 1, across and then down, as `grid_sample` has them.
"""

import math
from typing import TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.augmentations.base import Augmentation
from fedcss.core.labels import IGNORE
from fedcss.scenario.settings import Training

WIDEST_ASPECT = 4 / 3
ROUNDING = 1e-5
"""A view may reach this far beyond its image without needing padding."""

Masks = TypeVar("Masks", Tensor, None)


def augment(
    images: Tensor, masks: Masks, training: Training, random: torch.Generator
) -> tuple[Tensor, Masks]:
    """Crop and flip each image at random, and apply the scenario's augmentations.

    Masks move with their images, and come back with every `training.loss_stride`-th pixel.
    """
    views, images = random_views(len(images), training, random), images.float()
    size = images.shape[2], images.shape[3]
    for augmentation in cast(tuple[Augmentation, ...], training.augmentations):
        images, masks = cast(tuple[Tensor, Masks], augmentation.apply(images, masks, random))
        if (moves := augmentation.move(len(images), size, random)) is not None:
            views = _moved(views, moves, size)
    if masks is not None:
        masks = view_labels(masks, views, training.loss_stride)
    return view_images(images, views), masks


def random_views(count: int, training: Training, random: torch.Generator) -> Tensor:
    """Return views, (count, 2, 3), that crop within the image and mirror half of the time."""
    area, aspect, across, down, mirror = torch.rand(5, count, generator=random)
    side = (training.smallest_crop + (1 - training.smallest_crop) * area).sqrt()
    stretch = ((aspect - 0.5) * math.log(WIDEST_ASPECT)).exp()
    width, height = (side * stretch).clamp_max(1), (side / stretch).clamp_max(1)
    views = torch.zeros(count, 2, 3)
    views[:, 0, 0], views[:, 1, 1] = torch.where(mirror < 0.5, -width, width), height
    views[:, 0, 2], views[:, 1, 2] = (2 * across - 1) * (1 - width), (2 * down - 1) * (1 - height)
    if training.flips == "both":
        views[:, 1, 1] *= 2 * torch.randint(2, (count,), generator=random) - 1
    return views


def whole_views(count: int) -> Tensor:
    """Return views that change nothing."""
    return torch.eye(2, 3).expand(count, 2, 3)


def view_images(images: Tensor, views: Tensor) -> Tensor:
    """Resample images under their views. What lies beyond an image is black."""
    return _sample(images, views, 1, "bilinear", 0)


def view_labels(labels: Tensor, views: Tensor, stride: int) -> Tensor:
    """Resample masks under their views, at every `stride`-th pixel. What lies beyond is ignored."""
    return _sample(labels[:, None], views, stride, "nearest", IGNORE)[:, 0].long()


def _moved(views: Tensor, moves: Tensor, size: tuple[int, int]) -> Tensor:
    """Return the views of the same pictures after each has made its move, which is in pixels."""
    to_pixels = torch.tensor([size[1] / 2, size[0] / 2, 1], dtype=torch.float64)
    forward = F.pad(moves.double(), (0, 0, 0, 1))
    forward[:, 2, 2] = 1
    return (views.double() @ (forward.inverse() * to_pixels / to_pixels[:, None])).float()


def _sample(maps: Tensor, views: Tensor, stride: int, mode: str, padding: int) -> Tensor:
    reaches_beyond = views.abs().sum(2).max() > 1 + ROUNDING  # On the CPU, so nothing waits.
    views = views.to(maps.device, non_blocking=True)[..., None, None]
    down, across = (
        (2 * torch.arange(side // stride, device=maps.device) + 1) / (side // stride) - 1
        for side in maps.shape[2:]
    )
    grid = (views[:, :, 0] * across + views[:, :, 2]) + views[:, :, 1] * down[:, None]
    seen = F.grid_sample(maps.float(), grid.movedim(1, 3), mode, "border", align_corners=False)
    return seen.masked_fill(grid.abs().amax(1, True) > 1, padding) if reaches_beyond else seen
