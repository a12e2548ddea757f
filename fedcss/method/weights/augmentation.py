"""Random crops and flips, for a whole batch at once on its own device."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.scenario.settings import Training

WIDEST_ASPECT = 4 / 3


def random_views(count: int, training: Training, random: torch.Generator) -> Tensor:
    """Affine maps (count, 2, 3) that crop within the image and mirror half of the time."""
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
    """Affine maps that change nothing."""
    return torch.eye(2, 3).expand(count, 2, 3)


def view_images(images: Tensor, views: Tensor) -> Tensor:
    return _sample(images, views, images.shape[2:], "bilinear")


def view_labels(labels: Tensor, views: Tensor, stride: int) -> Tensor:
    """The labels under the same views, at every `stride`-th pixel."""
    size = [side // stride for side in labels.shape[1:]]
    return _sample(labels[:, None], views, size, "nearest")[:, 0].long()


def _sample(maps: Tensor, views: Tensor, size: Sequence[int], mode: str) -> Tensor:
    views = views.to(maps.device, non_blocking=True)
    centres = [(2 * torch.arange(side, device=maps.device) + 1) / side - 1 for side in size[::-1]]
    across, down = (views[:, at, at, None] * centres[at] + views[:, at, 2:] for at in (0, 1))
    grid = torch.stack(torch.broadcast_tensors(across[:, None], down[..., None]), dim=-1)
    return F.grid_sample(maps.float(), grid, mode, "border", align_corners=False)
