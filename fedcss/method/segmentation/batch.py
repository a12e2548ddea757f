"""What a segmentation method's loss is computed from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from fedcss.losses.cross_entropy import cross_entropy_map
from fedcss.losses.dice import dice_loss
from fedcss.losses.distillation import fold_logits
from fedcss.losses.focal import focal
from fedcss.models.segmenter import Prediction
from fedcss.scenario.timeline import Step


@dataclass(frozen=True)
class Batch:
    """Some augmented examples, as the network and the previous step's network see them."""

    steps: tuple[Step, ...]
    """The steps so far, of which the last is the present one."""
    inputs: Tensor
    """Images, or a frozen encoder's features."""
    labels: Tensor
    """(images, height, width): each pixel's index in `step.classes`, or 255 if it is ignored."""
    labelled: Tensor
    """(images, classes): the lesions that would be labelled if the image showed them."""
    replayed: Tensor
    """(images,): which of them are replay."""
    ask_student: Callable[[Tensor], Prediction]
    ask_teacher: Callable[[Tensor], Prediction]
    perturb: Callable[[Tensor], Tensor]
    """SAN-CE's noise, or nothing."""
    calibration: Tensor | None = None
    background_weight: float = 1
    activated: Callable[[Tensor], Tensor] = torch.relu
    """Turns one of the encoder's maps into what the next layer gets."""
    epoch: int = 0
    """The passes over the site's images that this step has made."""
    auxiliary: nn.Module | None = None
    network: nn.Module | None = None
    """The network that is being trained, for a loss that uses a module added in `build`."""
    dice_weight: float = 0
    """The scenario's `training.dice_weight`, which `cross_entropy` applies."""
    focal_gamma: float = 0
    """The scenario's `training.focal_gamma`, which `cross_entropy` applies."""

    @property
    def step(self) -> Step:
        return self.steps[-1]

    @cached_property
    def student(self) -> Prediction:
        """The feature maps and small logits of the network that is being trained."""
        return self.ask_student(self.inputs)

    @cached_property
    def logits(self) -> Tensor:
        """The student's logits at the size of the labels: (images, classes, height, width)."""
        return self.student.logits(self.labels.shape[1:])

    @cached_property
    def teacher(self) -> Prediction:
        """The same as `student` for the previous step's network, which has only the old classes."""
        with torch.no_grad():
            return self.ask_teacher(self.inputs)

    @cached_property
    def teacher_logits(self) -> Tensor:
        """The teacher's logits at the size of the labels."""
        return self.teacher.logits(self.labels.shape[1:])

    @property
    def folded(self) -> Tensor:
        """The small logits, with the new classes added to the background."""
        return fold_logits(self.student.small_logits, len(self.step.old))

    @property
    def growth(self) -> float:
        """Distillation weighs more, the fewer of the classes are new."""
        return math.sqrt(len(self.step.classes) / max(1, len(self.step.new)))

    @property
    def background(self) -> Tensor:
        """(1, classes): the background alone."""
        return self._channels == 0

    @property
    def unlabelled(self) -> Tensor:
        """(images, classes): the background, and every lesion that looks like it in the labels."""
        return ~self.labelled

    @property
    def foreign(self) -> Tensor:
        """(images, classes): the background, and the new classes that other sites bring."""
        return self.background | (self.unlabelled & (self._channels >= len(self.step.old)))

    def cross_entropy(
        self, background: Tensor, labels: Tensor | None = None, scepticism: float = 0
    ) -> Tensor:
        """Return the supervised loss of each pixel, shaped (images, height, width).

        The label 0 is read as any of the `background` classes: pass `background`, `foreign` or
        `unlabelled`. The share `scepticism` of a pixel's loss reads it as true background all the
        same. Pass `labels` to use pseudo-labels in place of the batch's own.

        The scenario's SAN-CE, background weight, focal loss and Dice term all act here, so they
        compose with every method whose objective calls this. Dice belongs to the whole batch, so it
        is added to every pixel alike.
        """
        labels = self.labels if labels is None else labels
        logits = self.perturb(self.logits)
        losses = cross_entropy_map(logits, labels, background, scepticism)
        if self.focal_gamma:
            losses = focal(losses, self.focal_gamma)
        losses = losses.where(labels != 0, self.background_weight * losses)
        if self.dice_weight:
            losses = losses + self.dice_weight * dice_loss(logits, labels, background, scepticism)
        return losses

    @property
    def _channels(self) -> Tensor:
        return torch.arange(len(self.step.classes), device=self.labels.device)[None]
