"""Incremental Learning Techniques (Michieli and Zanuttigh, 2019), as MiB's benchmark runs it."""

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from fedcss.strategies.lwf import LwF

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.segmentation.batch import Batch


class ILT(LwF):
    """LwF, with the encoder's output held near the previous model's too."""

    feature_distillation: NonNegativeFloat = 100.0
    """The weight of the squared distance between both models' last encoder maps."""

    def objective(self, batch: "Batch") -> "Tensor":
        loss = super().objective(batch)
        for ours, theirs in zip(batch.student.maps[-2:-1], batch.teacher.maps[-2:-1], strict=True):
            drift = batch.activated(ours).to(loss.dtype) - batch.activated(theirs)
            loss = loss + self.feature_distillation * drift.square().mean()
        return loss
