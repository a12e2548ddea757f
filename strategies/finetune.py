"""Fine-tuning: the floor that every continual method must beat."""

from typing import TYPE_CHECKING

from fedcss.method.segmentation.base import SegmentationMethod

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.segmentation.batch import Batch


class Finetune(SegmentationMethod):
    """Plain cross-entropy: whatever a site does not label, it learns as background."""

    marginal = False

    def objective(self, batch: "Batch") -> "Tensor":
        return self.first_objective(batch)
