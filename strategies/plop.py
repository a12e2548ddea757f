"""PLOP: pseudo-labels and local POD (Douillard et al., CVPR 2021)."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeFloat

from fedcss import learning
from fedcss.method.segmentation.base import SegmentationMethod

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.segmentation.batch import Batch

LOGIT_SHARE = 0.05
"""The weight of POD on the logits, relative to that on a feature map."""


class PLOP(SegmentationMethod):
    """The previous model labels the background where it is sure, and its features are distilled."""

    distils = True
    balanced_start = True

    pod: NonNegativeFloat = 0.01
    quantile: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The share of the previous model's labels that is accepted, class by class."""

    def calibrate(self, batches: Iterable[tuple["Tensor", "Tensor"]], classes: int) -> "Tensor":
        return learning.uncertainty_thresholds(batches, classes, self.quantile)

    def objective(self, batch: "Batch") -> "Tensor":
        loss = self.pseudo_label_loss(batch)
        return loss + self.pod_loss(batch) if self.pod else loss

    def pseudo_label_loss(self, batch: "Batch") -> "Tensor":
        """An image counts as much as the teacher is sure of it; lesions in replay count in full."""
        assert batch.calibration is not None
        labels, sure = learning.relabel_background(
            batch.labels, batch.teacher_logits, batch.calibration, batch.labelled
        )
        replayed_lesion = batch.replayed[:, None, None] & (batch.labels != 0)
        weights = sure[:, None, None].where(~replayed_lesion, 1.0)
        return (weights * batch.cross_entropy(batch.foreign, labels)).mean()

    def pod_loss(self, batch: "Batch") -> "Tensor":
        step, student, teacher = batch.step, batch.student, batch.teacher
        folded = learning.fold_logits(student.small_logits, len(step.old))
        total = LOGIT_SHARE * learning.local_pod(folded, teacher.small_logits)
        for ours, theirs in zip(student.maps, teacher.maps, strict=True):
            total = total + learning.local_pod(ours, theirs)
        growth = math.sqrt(len(step.classes) / max(1, len(step.new)))
        return self.pod * growth * total / (len(student.maps) + 1)
