"""Losses that hold a model close to the previous step's."""

import math

import torch
from torch import Tensor

POD_SCALES = (1, 2, 4)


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
    dtype = torch.promote_types(maps.dtype, torch.float32)
    difference = maps.to(dtype).square() - teacher_maps.to(dtype).square()
    height, width = difference.shape[2:]
    means = []
    for scale in (scale for scale in POD_SCALES if scale <= min(height, width)):
        rows, columns = height // scale, width // scale
        corner = difference[..., : rows * scale, : columns * scale]
        cells = corner.unflatten(3, (scale, columns)).unflatten(2, (scale, rows))
        means += [cells.mean(5).flatten(1), cells.mean(3).flatten(1)]
    return torch.linalg.vector_norm(torch.cat(means, 1), dim=1).mean()


def balanced_start(background: Tensor, new: int) -> Tensor:
    """The row that the background and each new class get, which splits its probability evenly."""
    return torch.cat([background[:-1], background[-1:] - math.log(new + 1)])
