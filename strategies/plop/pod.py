"""Local POD, PLOP's distance between the feature maps of two models."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedcss.losses.distillation import mean_norm, over_rows, squares_apart

POD_SCALES = (1, 2, 4)


def local_pod(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    """PLOP's distance between row and column means of squared maps, in cells of three sizes."""
    pixels = squares_apart(maps, teacher_maps).permute(0, 2, 3, 1)
    scales = [scale for scale in POD_SCALES if scale <= min(pixels.shape[1:3])]
    (rows, kept_rows), (columns, kept_columns) = (
        (one.to(pixels, non_blocking=True) for one in _cells(side, scales))
        for side in pixels.shape[1:3]
    )
    down = over_rows(rows, pixels) * kept_columns[..., None]
    across = columns @ pixels * kept_rows.T[..., None]
    return mean_norm(torch.cat([down.flatten(1), across.flatten(1)], 1))


def _cells(side: int, scales: Sequence[int]) -> tuple[Tensor, Tensor]:
    """(cells, side): the weights of each cell's mean, and the pixels that its scale covers."""
    cell_of = [(scale, torch.arange(side) // (side // scale)) for scale in scales]
    inside = torch.stack([cell == at for scale, cell in cell_of for at in range(scale)])
    covered = torch.stack([cell < scale for scale, cell in cell_of for _ in range(scale)])
    return inside.double() / inside.sum(1, keepdim=True), covered
