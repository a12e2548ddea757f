"""iCaRL (Rebuffi et al., CVPR 2017), with a softmax loss."""

from collections.abc import Iterator, Sequence
from typing import Literal

from fedcss.core.payloads import Arrays, Kind, per_class_kind
from fedcss.method.classification.networks import RehearsalMethod
from fedcss.method.protocol import Predictor, ServerHalf, SiteHalf, Turn
from fedcss.scenario.options import Problem
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.strategies.lwf import LwFClassifier


class ICaRL(RehearsalMethod, LwFClassifier):
    """LwF on the new images and the exemplars, classifying by the head or by exemplar means."""

    classifier: Literal["linear", "nearest_mean"] = "linear"

    @property
    def _means(self) -> bool:
        return self.classifier == "nearest_mean"

    def sends(self, settings: Settings) -> tuple[Kind, ...]:
        return self.uploads + (per_class_kind("exemplar sums", ["sums"]),) * self._means

    def rounds(self, settings: Settings, step: Step) -> int:
        return super().rounds(settings, step) + self._means

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        yield from super().conflicts(settings, steps)
        if self._means and (quota := self.quota(steps[-1])) < settings.privacy.min_count:
            cause = f"leaves {quota} exemplars a class, whose mean privacy.min_count would withhold"
            yield ("strategy", "memory"), cause

    def first_step(self) -> object | None:
        return None if self._means else ("classifier", self.marginal, self.balance)

    def server(self, settings: Settings) -> ServerHalf:
        from fedcss.method.classification.nearest_mean import NearestMeanServer

        return NearestMeanServer(self, settings)

    def site(self, turn: Turn) -> SiteHalf:
        from fedcss.method.classification.nearest_mean import NearestMeanSite

        return NearestMeanSite(self, turn)

    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        from fedcss.method.classification.nearest_mean import nearest_mean_predictor

        if self._means:
            return nearest_mean_predictor(self, settings, model, classes)
        return super().predictor(settings, model, classes)
