"""The soft Dice loss (Milletari et al., 2016), for labels that leave some classes unknown."""

import torch
from torch import Tensor

from fedcss.core.labels import IGNORE
from fedcss.losses.cross_entropy import mean_where


def dice_loss(logits: Tensor, labels: Tensor, background: Tensor, scepticism: float = 0) -> Tensor:
    """Return 1 - 2 sum(pt) / sum(p + t) over the batch, averaged over the lesions that it shows.

    The arguments are those of `cross_entropy_map`. Ignored pixels are in no sum. A pixel labelled 0
    may show any of the `background` classes, so it counts against those only by the share
    `scepticism`. A batch without lesions has the loss 0.
    """
    labels, pixels = labels[:, None], (0, 2, 3)
    truth = labels == torch.arange(1, logits.shape[1], device=labels.device)[:, None, None]
    unknown = (labels == 0) & background[:, 1:, None, None]
    predicted = logits.softmax(1)[:, 1:] * torch.where(unknown, scepticism, labels != IGNORE)
    areas = truth.sum(pixels)
    scores = 2 * (predicted * truth).sum(pixels) / (predicted.sum(pixels) + areas).clamp_min(1)
    return mean_where(areas > 0, 1 - scores)
