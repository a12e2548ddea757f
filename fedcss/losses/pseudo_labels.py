"""Labels that the previous model supplies where it is sure enough."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from fedcss.core.labels import IGNORE

HISTOGRAM_BINS = 2**16
LOWEST_THRESHOLD = 1e-3


def entropy(logits: Tensor) -> Tensor:
    """Return the entropy of each pixel's probabilities, in nats."""
    probabilities = logits.softmax(1)
    return -(probabilities * (probabilities + 1e-8).log()).sum(1)


def top_class(logits: Tensor) -> Tensor:
    """Return the most probable class of each pixel."""
    return logits.max(1).indices  # On a CPU, many times faster than argmax over this axis.


def confident_labels(logits: Tensor, share: float) -> Tensor:
    """Label pixels as EndoCSS does: ignore those whose entropy reaches `share` of its maximum."""
    sure = entropy(logits) < share * math.log(logits.shape[1])
    return torch.where(sure, top_class(logits), IGNORE)


def uncertainty(teacher_logits: Tensor, classes: int) -> Tensor:
    """Return the entropy as PLOP normalises it, given the number of classes that there are now."""
    old = teacher_logits.shape[1]
    return entropy(teacher_logits) / (old * math.log(old) * math.log(classes))


def uncertainty_thresholds(
    batches: Iterable[tuple[Tensor, Tensor]], classes: int, quantiles: Sequence[float]
) -> Tensor:
    """Return quantiles of the teacher's uncertainty for each class, as (quantiles, classes).

    They are over the pixels that are labelled background and that the teacher takes for the class.
    `batches` yields teacher logits with their labels. A quantile is read from a histogram fine
    enough to be exact to four digits.
    """
    counts = torch.zeros(classes * HISTOGRAM_BINS, dtype=torch.int64)
    for logits, labels in batches:
        bins = (uncertainty(logits, classes) * HISTOGRAM_BINS).long().clamp(0, HISTOGRAM_BINS - 1)
        cells = (top_class(logits) * HISTOGRAM_BINS + bins)[labels == 0]
        counts += cells.bincount(minlength=len(counts)).cpu()
    below = counts.view(classes, -1).cumsum(1).double()
    bins = torch.stack([(below < quantile * below[:, -1:]).sum(1) for quantile in quantiles])
    return ((bins + 1) / HISTOGRAM_BINS).clamp_min(LOWEST_THRESHOLD)
