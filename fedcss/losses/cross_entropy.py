"""Classification losses for pixels. Each mean runs over all pixels, ignored ones included."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.labels import IGNORE


def cross_entropy_map(
    logits: Tensor, labels: Tensor, background: Tensor, scepticism: float = 0
) -> Tensor:
    """Return the loss of each pixel, where the label 0 stands for any of several classes.

    `background` is (images, classes) and marks those, 0 among them; their probabilities are summed.
    With class 0 alone this is the plain cross-entropy, and with all old classes MiB's unbiased one.
    The share `scepticism` of the loss is the plain one all the same.
    """
    plain = F.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="none")
    among_background = (
        logits + torch.where(background, 0.0, -math.inf)[..., None, None]
    ).log_softmax(1)
    return plain.addcmul(among_background[:, 0], labels == 0, value=1 - scepticism)


def mean_where(chosen: Tensor, losses: Tensor) -> Tensor:
    """Return the mean of the chosen losses, or 0 if none is chosen.

    Use it in place of `losses[chosen].mean()`, which would make the host wait for a GPU.
    """
    return losses.where(chosen, 0).sum() / chosen.sum().clamp_min(1)
