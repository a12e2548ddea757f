"""RCIL's distances between the feature maps of two models, over space and over channels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.losses.distillation import mean_norm, over_rows, squares_apart

BOX_SIDES = (4, 8, 12, 16, 20, 24)


def spatial_distance(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    """RCIL's distance between box means of squared maps, which are padded with zeros."""
    pixels = squares_apart(maps, teacher_maps).permute(0, 2, 3, 1)
    norms = []
    for box in BOX_SIDES:
        rows, columns = (
            pixels.new_ones(side + 1, side).triu(-box // 2).tril(box // 2 - 1)
            for side in pixels.shape[1:3]
        )
        norms.append(mean_norm(columns @ over_rows(rows, pixels)) / box**2)
    return torch.stack(norms).mean()


def channel_distance(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    """RCIL's distance between means of three adjacent channels of squared maps."""
    padded = F.pad(squares_apart(maps, teacher_maps), (0, 0, 0, 0, 1, 1))
    return mean_norm(padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) / 3
