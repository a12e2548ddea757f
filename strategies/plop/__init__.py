"""PLOP: pseudo-labels and local POD (Douillard et al., CVPR 2021)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeFloat

from fedcss.method.segmentation.base import SegmentationMethod

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.segmentation.batch import Batch

LOGIT_SHARE = 0.05
"""The weight of POD on the logits, relative to that on a feature map."""


class PLOP(SegmentationMethod):
    """PLOP: the previous model labels the background where it is sure, and is distilled by POD."""

    distils = True
    balanced_start = True

    pod: NonNegativeFloat = 0.01
    """The weight of local POD, which holds feature maps near the previous model's.

    The default is the one published for ResNet-101.
    """
    quantile: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The share of the previous model's labels that is accepted, class by class."""

    def quantiles(self) -> Sequence[float]:
        return (self.quantile,)

    def objective(self, batch: "Batch") -> "Tensor":
        labels, weights = self.pseudo_labels(batch)
        loss = self.label_loss(batch, labels, weights)
        return loss + self.pod_loss(batch) if self.pod else loss

    def pseudo_labels(self, batch: "Batch") -> tuple["Tensor", "Tensor"]:
        """Return the labels with the teacher's guesses in the background, and a weight a pixel.

        The weight is the share of the image's background that the teacher is sure of. A lesion in
        replay weighs 1.
        """
        from fedcss.strategies.plop.labels import relabel_background

        assert batch.calibration is not None
        thresholds = batch.calibration[min(batch.epoch, len(batch.calibration) - 1)]
        labels, sure = relabel_background(
            batch.labels, batch.teacher_logits, thresholds, batch.labelled
        )
        replayed_lesion = batch.replayed[:, None, None] & (batch.labels != 0)
        return labels, sure[:, None, None].where(~replayed_lesion, 1.0)

    def label_loss(self, batch: "Batch", labels: "Tensor", weights: "Tensor") -> "Tensor":
        """Return the supervised part of the loss, given what `pseudo_labels` has returned."""
        return (weights * batch.cross_entropy(batch.foreign, labels)).mean()

    def pod_loss(self, batch: "Batch") -> "Tensor":
        """Return the weighted distance from the teacher, over every feature map and the logits."""
        from fedcss.strategies.plop.pod import local_pod

        total = LOGIT_SHARE * local_pod(batch.folded, batch.teacher.small_logits)
        for ours, theirs in zip(batch.student.maps, batch.teacher.maps, strict=True):
            total = total + local_pod(ours, theirs)
        return self.pod * batch.growth * total / (len(batch.student.maps) + 1)
