"""Learning without Forgetting (Li and Hoiem, 2017)."""

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveFloat

from fedcss import learning
from fedcss.method.classification.networks import ClassificationMethod
from fedcss.method.segmentation.base import SegmentationMethod

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.classification import batch as images
    from fedcss.method.segmentation import batch as pixels


class LwF(SegmentationMethod):
    """The previous model's probabilities of the old classes are distilled."""

    distils = True

    distillation: NonNegativeFloat = 100.0
    """The weight of the loss that holds the outputs near the previous model's."""

    def objective(self, batch: "pixels.Batch") -> "Tensor":
        drift = learning.plain_distillation(batch.logits, batch.teacher_logits).mean()
        weight = self.distillation / len(batch.step.old)
        return batch.cross_entropy(batch.foreign).mean() + weight * drift


class LwFClassifier(ClassificationMethod):
    """The previous model's softened probabilities are distilled, on the new images."""

    distils = True

    distillation: NonNegativeFloat = 1.0
    """The weight of the loss that holds the outputs near the previous model's."""
    temperature: PositiveFloat = 2.0
    """The temperature that softens both models' probabilities for the distillation."""

    def objective(self, batch: "images.Batch") -> "Tensor":
        ours, theirs = batch.student.logits, batch.teacher.logits
        drift = learning.plain_distillation(ours, theirs, self.temperature).mean()
        return batch.cross_entropy() + self.distillation * drift
