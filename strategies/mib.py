"""Modeling the Background (Cermelli et al., CVPR 2020)."""

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from fedcss import learning
from fedcss.method.segmentation.base import SegmentationMethod

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.segmentation.batch import Batch


class MiB(SegmentationMethod):
    """MiB: background stands for any unlabelled class, and the previous model is distilled."""

    distils = True
    balanced_start = True

    distillation: NonNegativeFloat = 10.0
    """The weight of the loss that holds the outputs near the previous model's."""

    def objective(self, batch: "Batch") -> "Tensor":
        drift = learning.unbiased_distillation(batch.logits, batch.teacher_logits)
        return batch.cross_entropy(batch.unlabelled).mean() + self.distillation * drift
