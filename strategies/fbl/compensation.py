"""The terms that FBL adds to PLOP's loss."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.labels import IGNORE


def pixel_weights(logits: Tensor, labels: Tensor, sizes: Sequence[int]) -> Tensor:
    """Weigh each pixel: hard ones more, and the old classes of each step 1 on average.

    `sizes` holds the number of classes after each step, the present one included.
    """
    own = logits.detach().gather(1, labels.clamp_max(sizes[-1] - 1)[:, None])[:, 0]
    hardness = (1 - own.sigmoid()) ** (sizes[-2] / sizes[-1])
    weights = ((labels >= sizes[-2]) & (labels != IGNORE)).to(logits.dtype)
    for low, high in pairwise((0, *sizes[:-1])):
        inside = hardness * ((low <= labels) & (labels < high))
        weights += inside * inside.count_nonzero() / inside.sum().clamp_min(1e-30)
    return weights


def confidence_loss(
    logits: Tensor, teacher_logits: Tensor, labels: Tensor, weights: Tensor
) -> Tensor:
    """Return how far each class's mean confidence is from the teacher's."""
    classes = logits.shape[1]

    def means(values: Tensor, by: Tensor) -> Tensor:
        members = F.one_hot(by.clamp_max(classes).flatten(), classes + 1)[:, :classes].to(values)
        return values.flatten() @ members / members.sum(0).clamp_min(1)

    theirs = means(teacher_logits.softmax(1).amax(1), labels)
    return (means(weights, labels) * (means(*logits.softmax(1).max(1)) - theirs).abs()).mean() / 2


def soft_label_loss(logits: Tensor, teacher_logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy with targets from the teacher, or the labels for new classes."""
    new = torch.arange(teacher_logits.shape[1], logits.shape[1], device=labels.device)
    targets = torch.cat([teacher_logits.sigmoid(), labels[:, None] == new[:, None, None]], 1)
    return -(targets.softmax(1) * logits.log_softmax(1)).mean()


def entropy_loss(logits: Tensor) -> Tensor:
    """Return the mean entropy of the predictions, divided by the number of classes."""
    return -(logits.softmax(1) * logits.log_softmax(1)).mean()
