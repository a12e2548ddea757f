"""Forgetting-Balanced Learning (Dong et al., CVPR 2023), a method made for federations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeFloat

from fedcss.strategies.plop import PLOP

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.segmentation.batch import Batch


class FBL(PLOP):
    """PLOP with ever more pseudo-labels, and more weight on the old classes' hard pixels."""

    quantile: Annotated[float, Field(gt=0, le=1)] = 0.8
    """The largest share of pseudo-labels that is accepted. It starts at 0.2, plus 0.1 an epoch."""
    soft_labels: NonNegativeFloat = 0.3
    """The weight of the cross-entropy with soft labels, which come from the previous model."""
    entropy: NonNegativeFloat = 0.1
    """The weight of the penalty on the entropy of the model's own predictions."""

    def quantiles(self) -> Sequence[float]:
        return [min(tenths / 10, self.quantile) for tenths in range(2, 11)]

    def label_loss(self, batch: "Batch", labels: "Tensor", weights: "Tensor") -> "Tensor":
        import fedcss.strategies.fbl.compensation as terms

        logits, theirs = batch.logits, batch.teacher_logits
        hardness = terms.pixel_weights(logits, labels, [len(step.classes) for step in batch.steps])
        return (
            super().label_loss(batch, labels, weights * hardness)
            + terms.confidence_loss(logits, theirs, labels, hardness)
            + self.soft_labels * terms.soft_label_loss(logits, theirs, labels)
            + self.entropy * terms.entropy_loss(logits)
        )
