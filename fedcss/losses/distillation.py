"""Losses that hold a model close to the previous step's."""

import math

import torch
from torch import Tensor


def plain_distillation(logits: Tensor, teacher_logits: Tensor, temperature: float = 1) -> Tensor:
    """Return LwF's cross-entropy with the teacher on the old classes, for each image or pixel."""
    log_q = (logits[:, : teacher_logits.shape[1]] / temperature).log_softmax(1)
    return -((teacher_logits / temperature).softmax(1) * log_q).sum(1)


def unbiased_distillation(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Return MiB's mean cross-entropy with the teacher, to whom new classes are background."""
    old = teacher_logits.shape[1]
    log_q = logits.log_softmax(1)
    background = torch.cat([log_q[:, :1], log_q[:, old:]], 1).logsumexp(1, keepdim=True)
    return -(teacher_logits.softmax(1) * torch.cat([background, log_q[:, 1:old]], 1)).mean()


def fold_logits(logits: Tensor, old: int) -> Tensor:
    """Return logits for the `old` classes alone, with the new ones added to the background."""
    return torch.cat([logits[:, :1] + logits[:, old:].sum(1, keepdim=True), logits[:, 1:old]], 1)


def over_rows(weights: Tensor, pixels: Tensor) -> Tensor:
    """Return weighted sums of the rows of (images, height, width, channels), in one product."""
    return (weights @ pixels.flatten(2)).unflatten(2, pixels.shape[2:])


def squares_apart(maps: Tensor, teacher_maps: Tensor) -> Tensor:
    """Return the difference between the squares of two maps, in at least single precision."""
    dtype = torch.promote_types(maps.dtype, torch.float32)
    return maps.to(dtype).square() - teacher_maps.to(dtype).square()


def mean_norm(values: Tensor) -> Tensor:
    """Return the Euclidean norm of each image's values, averaged over the images."""
    return torch.linalg.vector_norm(values, dim=tuple(range(1, values.dim()))).mean()


def balanced_start(background: Tensor, new: int) -> Tensor:
    """Return MiB's starting row for the classifier, given the background's row and its bias.

    If the background and all the `new` classes get it, they share the background's probability.
    """
    return torch.cat([background[:-1], background[-1:] - math.log(new + 1)])
