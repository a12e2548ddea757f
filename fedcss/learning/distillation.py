"""Losses that hold a model close to the previous step's."""

import math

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
    difference = _squares_apart(maps, teacher_maps)
    height, width = difference.shape[2:]
    means = []
    for scale in (scale for scale in POD_SCALES if scale <= min(height, width)):
        rows, columns = height // scale, width // scale
        corner = difference[..., : rows * scale, : columns * scale]
        cells = corner.unflatten(3, (scale, columns)).unflatten(2, (scale, rows))
        means += [cells.mean(5).flatten(1), cells.mean(3).flatten(1)]
    return _mean_norm(torch.cat(means, 1))


def spatial_distance(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    """RCIL's distance between box means of squared maps. Boxes are read from a table of sums."""
    reach = max(BOX_SIDES) // 2
    difference = _squares_apart(maps, teacher_maps)
    height, width = difference.shape[2:]
    sums = F.pad(difference, (reach + 1, reach) * 2).cumsum(2).cumsum(3)
    norms = []
    for side in BOX_SIDES:
        low, high = reach - side // 2, reach + side // 2
        rows = sums.narrow(2, high, height + 1) - sums.narrow(2, low, height + 1)
        boxes = rows.narrow(3, high, width + 1) - rows.narrow(3, low, width + 1)
        norms.append(_mean_norm(boxes) / side**2)
    return torch.stack(norms).mean()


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
