"""iCaRL (Rebuffi et al., CVPR 2017), with a softmax loss."""

from collections.abc import Iterator, Sequence
from typing import Literal

from fedcss.core.payloads import WEIGHTS, Arrays, Kind, per_class_kind
from fedcss.method.classification.networks import RehearsalMethod
from fedcss.method.protocol import Client, ClientContext, Predictor, Server
from fedcss.scenario.options import Problem
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.strategies.lwf import LwFClassifier


class ICaRL(RehearsalMethod, LwFClassifier):
    """LwF on the new images and the exemplars, classifying by the head or by exemplar means."""

    classifier: Literal["linear", "nearest_mean"] = "linear"
    """Whether images are classified by the trained head, or by the nearest mean of exemplars."""

    @property
    def _means(self) -> bool:
        return self.classifier == "nearest_mean"

    @property
    def uploads(self) -> tuple[Kind, ...]:  # type: ignore[override]
        return (WEIGHTS, per_class_kind("exemplar sums", ["sums"])) if self._means else (WEIGHTS,)

    def rounds(self, settings: Settings, step: Step) -> int:
        return super().rounds(settings, step) + (1 if self._means else 0)

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        yield from super().conflicts(settings, steps)
        if self._means and (quota := self.quota(steps[-1])) < settings.privacy.min_count:
            cause = f"leaves {quota} exemplars a class, whose mean privacy.min_count would withhold"
            yield ("strategy", "memory"), cause

    def first_step(self) -> object | None:
        return None if self._means else ("classifier", self.marginal, self.balance)

    def server(self, settings: Settings) -> Server:
        from fedcss.strategies.icarl.nearest_mean import NearestMeanServer

        return NearestMeanServer(super().server(settings), settings)

    def client(self, context: ClientContext) -> Client:
        from fedcss.strategies.icarl.nearest_mean import NearestMeanClient

        return NearestMeanClient(self.recipe(context), context)

    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        from fedcss.strategies.icarl.nearest_mean import nearest_mean_predictor

        if self._means:
            return nearest_mean_predictor(self, settings, model, classes)
        return super().predictor(settings, model, classes)
