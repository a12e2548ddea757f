"""fedcss's own recipe for shared weights: only the pseudo-labels that can be trusted."""

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from fedcss.method.segmentation.base import SegmentationMethod
from fedcss.scenario.options import Fraction

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.segmentation.batch import Batch


class Sure(SegmentationMethod):
    """The previous model labels old lesions where it is sure; a mere suspicion is ignored."""

    distils = True
    balanced_start = True

    confidence: Fraction = 0.9
    """The probability from which the previous model counts as sure."""
    background_weight: PositiveFloat = 0.4
    scepticism: Fraction = 0.1
    """The share of a background pixel's loss that takes it for true background.

    The rest allows that it may show a new class which only other sites label.
    """

    def first_objective(self, batch: "Batch") -> "Tensor":
        return self._loss(batch, batch.labels)

    def objective(self, batch: "Batch") -> "Tensor":
        from fedcss.strategies.sure.labels import sure_labels

        teacher = batch.teacher_logits
        labels = sure_labels(batch.labels, teacher, self.confidence, batch.labelled)
        return self._loss(batch, labels)

    def first_step(self) -> object | None:
        return "sure", self.background_weight, self.scepticism

    def _loss(self, batch: "Batch", labels: "Tensor") -> "Tensor":
        return batch.cross_entropy(batch.foreign, labels, self.scepticism).mean()
