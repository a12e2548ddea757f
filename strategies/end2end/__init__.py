"""End-to-End Incremental Learning (Castro et al., ECCV 2018)."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from fedcss import learning
from fedcss.method.classification.networks import RehearsalMethod
from fedcss.method.protocol import Client, ClientContext
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.strategies.lwf import LwFClassifier

if TYPE_CHECKING:
    from torch import Tensor

    from fedcss.method.classification.batch import Batch


class End2End(RehearsalMethod, LwFClassifier):
    """LwF with exemplars, and then slow rounds on equally many images of every class."""

    balanced_rounds: PositiveInt = 2
    """The slow rounds, on equally many images of every class, that end each step after 0."""

    def rounds(self, settings: Settings, step: Step) -> int:
        return super().rounds(settings, step) + (self.balanced_rounds if step.old else 0)

    def objective(self, batch: "Batch") -> "Tensor":
        loss, new = super().objective(batch), batch.own_new
        if not (batch.specialist and len(new)):
            return loss
        ours, theirs = batch.student.logits[:, new], batch.expert.logits[:, new]
        drift = learning.plain_distillation(ours, theirs, self.temperature).mean()
        return loss + self.distillation * drift

    def first_step(self) -> object | None:
        return "classifier", self.marginal, self.balance

    def client(self, context: ClientContext) -> Client:
        from fedcss.strategies.end2end.balancing import BalancingClient

        rounds = self.rounds(context.settings, context.step)
        return BalancingClient(self.recipe(context), context, rounds)
