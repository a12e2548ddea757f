"""Losses that hold a model close to the previous step's."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

POD_SCALES = (1, 2, 4)
BOX_SIDES = (4, 8, 12, 16, 20, 24)


def plain_distillation(logits: Tensor, teacher_logits: Tensor, temperature: float = 1) -> Tensor:
    """LwF's cross-entropy with the teacher over the old classes, for each image or pixel."""
    log_q = (logits[:, : teacher_logits.shape[1]] / temperature).log_softmax(1)
    return -((teacher_logits / temperature).softmax(1) * log_q).sum(1)


def unbiased_distillation(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """MiB's cross-entropy with the teacher, whose background includes every new class."""
    old = teacher_logits.shape[1]
    log_q = logits.log_softmax(1)
    background = torch.cat([log_q[:, :1], log_q[:, old:]], 1).logsumexp(1, keepdim=True)
    return -(teacher_logits.softmax(1) * torch.cat([background, log_q[:, 1:old]], 1)).mean()


def fold_logits(logits: Tensor, old: int) -> Tensor:
    """Add the new classes' logits to the background's."""
    return torch.cat([logits[:, :1] + logits[:, old:].sum(1, keepdim=True), logits[:, 1:old]], 1)


def local_pod(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    """PLOP's distance between row and column means of squared maps, in cells of three sizes."""
    pixels = _squares_apart(maps, teacher_maps).permute(0, 2, 3, 1)
    scales = [scale for scale in POD_SCALES if scale <= min(pixels.shape[1:3])]
    (rows, kept_rows), (columns, kept_columns) = (
        (one.to(pixels, non_blocking=True) for one in _cells(side, scales))
        for side in pixels.shape[1:3]
    )
    down = _over_rows(rows, pixels) * kept_columns[..., None]
    across = columns @ pixels * kept_rows.T[..., None]
    return _mean_norm(torch.cat([down.flatten(1), across.flatten(1)], 1))


def _cells(side: int, scales: Sequence[int]) -> tuple[Tensor, Tensor]:
    """(cells, side): the weights of each cell's mean, and the pixels that its scale covers."""
    cell_of = [(scale, torch.arange(side) // (side // scale)) for scale in scales]
    inside = torch.stack([cell == at for scale, cell in cell_of for at in range(scale)])
    covered = torch.stack([cell < scale for scale, cell in cell_of for _ in range(scale)])
    return inside.double() / inside.sum(1, keepdim=True), covered


def spatial_distance(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    """RCIL's distance between box means of squared maps, which are padded with zeros."""
    pixels = _squares_apart(maps, teacher_maps).permute(0, 2, 3, 1)
    norms = []
    for box in BOX_SIDES:
        rows, columns = (
            pixels.new_ones(side + 1, side).triu(-box // 2).tril(box // 2 - 1)
            for side in pixels.shape[1:3]
        )
        norms.append(_mean_norm(columns @ _over_rows(rows, pixels)) / box**2)
    return torch.stack(norms).mean()


def _over_rows(weights: Tensor, pixels: Tensor) -> Tensor:
    """Weighted sums of the rows of (images, height, width, channels), as one matrix product."""
    return (weights @ pixels.flatten(2)).unflatten(2, pixels.shape[2:])


def channel_distance(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    """RCIL's distance between means of three adjacent channels of squared maps."""
    padded = F.pad(_squares_apart(maps, teacher_maps), (0, 0, 0, 0, 1, 1))
    return _mean_norm(padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) / 3


def _squares_apart(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    dtype = torch.promote_types(maps.dtype, torch.float32)
    return maps.to(dtype).square() - teacher_maps.to(dtype).square()


def _mean_norm(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values, dim=tuple(range(1, values.dim()))).mean()


def balanced_start(background: Tensor, new: int) -> Tensor:
    """The row that the background and each new class get, which splits its probability evenly."""
    return torch.cat([background[:-1], background[-1:] - math.log(new + 1)])
