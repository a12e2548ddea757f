"""What a segmentation method's loss is computed from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fedcss.learning.losses import cross_entropy_map
from fedcss.learning.segmenter import Prediction
from fedcss.scenario.timeline import Step


@dataclass(frozen=True)
class Batch:
    """Some augmented examples, as the network and the previous step's network see them."""

    step: Step
    labels: Tensor
    """(images, height, width)"""
    labelled: Tensor
    """(images, classes): the lesions that would be labelled if the image showed them."""
    replayed: Tensor
    """(images,)"""
    student: Prediction
    ask_teacher: Callable[[], Prediction]
    perturb: Callable[[Tensor], Tensor]
    """SAN-CE's noise, or nothing."""
    calibration: Tensor | None = None

    @cached_property
    def logits(self) -> Tensor:
        return self.student.logits(self.labels.shape[1:])

    @cached_property
    def teacher(self) -> Prediction:
        return self.ask_teacher()

    @cached_property
    def teacher_logits(self) -> Tensor:
        return self.teacher.logits(self.labels.shape[1:])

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

    def cross_entropy(self, background: Tensor, labels: Tensor | None = None) -> Tensor:
        """For each pixel, with the label 0 read as any of the `background` classes."""
        labels = self.labels if labels is None else labels
        return cross_entropy_map(self.perturb(self.logits), labels, background)

    @property
    def _channels(self) -> Tensor:
        return torch.arange(len(self.step.classes), device=self.labels.device)[None]
