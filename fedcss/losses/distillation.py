"""Losses that hold a model close to the previous step's."""

import math

import torch
from torch import Tensor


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


def over_rows(weights: Tensor, pixels: Tensor) -> Tensor:
    """Weighted sums of the rows of (images, height, width, channels), as one matrix product."""
    return (weights @ pixels.flatten(2)).unflatten(2, pixels.shape[2:])


def squares_apart(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    dtype = torch.promote_types(maps.dtype, torch.float32)
    return maps.to(dtype).square() - teacher_maps.to(dtype).square()


def mean_norm(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values, dim=tuple(range(1, values.dim()))).mean()


def balanced_start(background: Tensor, new: int) -> Tensor:
    """The row that the background and each new class get, which splits its probability evenly."""
    return torch.cat([background[:-1], background[-1:] - math.log(new + 1)])
