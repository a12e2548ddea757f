"""Fine-tuning: the floor that every continual method must beat."""

from typing import TYPE_CHECKING

from fedcss.method.classification.networks import ClassificationMethod
from fedcss.method.segmentation.base import SegmentationMethod

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.classification import batch as images
    from fedcss.method.segmentation import batch as pixels


class Finetune(SegmentationMethod):
    """Plain cross-entropy: whatever a site does not label, it learns as background."""

    marginal = False

    def objective(self, batch: "pixels.Batch") -> "Tensor":
        return self.first_objective(batch)


class FinetuneClassifier(ClassificationMethod):
    """Plain cross-entropy on whatever a site has now."""

    marginal = False

    def objective(self, batch: "images.Batch") -> "Tensor":
        return self.first_objective(batch)
