"""PLOP's pseudo-labels for the background."""

import torch
from torch import Tensor

from fedcss.core.labels import IGNORE
from fedcss.losses.pseudo_labels import top_class, uncertainty


def relabel_background(
    labels: Tensor, teacher_logits: Tensor, thresholds: Tensor, labelled: Tensor
) -> tuple[Tensor, Tensor]:
    """PLOP's labels, and the share of each image's background that the teacher was sure of.

    `labelled` is (images, classes). Where a class is labelled, the labels have the last word on it.
    """
    guess = top_class(teacher_logits)
    sure = uncertainty(teacher_logits, len(thresholds)) < thresholds[guess]
    refuted = labelled.gather(1, guess.flatten(1)).view_as(guess)
    background = labels == 0
    relabelled = torch.where(background, torch.where(sure, guess * ~refuted, IGNORE), labels)
    pixels = background.sum((1, 2))
    return relabelled, torch.where(pixels > 0, (background & sure).sum((1, 2)) / pixels, 1.0)
