"""Distillation and Retrospection (Hou et al., ECCV 2018), adapted to one head."""

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from fedcss import learning
from fedcss.method.classification.networks import RehearsalMethod
from fedcss.method.protocol import Client, ClientContext

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.classification.batch import Batch


class DR(RehearsalMethod):
    """An expert is distilled on new images and the previous model on exemplars; an adaptation."""

    exemplar_share = 0.5

    temperature: PositiveFloat = 2.0
    """The temperature that softens both models' probabilities for the distillation."""

    def objective(self, batch: "Batch") -> "Tensor":
        """Add a cross-entropy to both distillations. The original has separate heads, and none."""
        logits, old, new = batch.student.logits, batch.replayed, batch.own_new
        loss = batch.cross_entropy() + self._distil(logits, batch.teacher.logits, old)
        if not (batch.specialist and len(new)):
            return loss
        return loss + self._distil(logits[:, new], batch.expert.logits[:, new], ~old)

    def first_step(self) -> object | None:
        return "classifier", self.marginal, self.balance

    def client(self, context: ClientContext) -> Client:
        from fedcss.strategies.dr.expert import ExpertClient

        return ExpertClient(self.recipe(context), context)

    def _distil(self, logits: "Tensor", targets: "Tensor", chosen: "Tensor") -> "Tensor":
        losses = learning.plain_distillation(logits, targets, self.temperature)
        return learning.mean_where(chosen, losses)
