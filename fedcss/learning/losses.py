"""Classification losses for pixels. Each mean runs over all pixels, ignored ones included."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.core.labels import IGNORE


def cross_entropy_map(logits: Tensor, labels: Tensor, background: Tensor) -> Tensor:
    """The loss of each pixel, where the label 0 stands for any of several classes.

    `background` is (images, classes) and marks those classes; their probabilities are summed.
    With class 0 alone this is the plain cross-entropy, and with all old classes MiB's unbiased one.
    """
    log_probabilities = logits.log_softmax(1)
    excluded = torch.where(background, 0.0, -math.inf)[..., None, None]
    marginal = -(log_probabilities + excluded).logsumexp(1)
    plain = F.nll_loss(log_probabilities, labels, ignore_index=IGNORE, reduction="none")
    return torch.where(labels == 0, marginal, plain)


def self_adaptive_noise(
    logits: Tensor, step: int, std: float, mean: float, random: torch.Generator
) -> Tensor:
    """SAN-CE's logits, z(1 + t(mean + std|x|)), with one standard normal x for each pixel."""
    shape = (len(logits), 1, *logits.shape[2:])
    noise = torch.randn(shape, generator=random, device=logits.device, dtype=logits.dtype)
    return logits * (1 + step * (mean + std * noise.abs()))
