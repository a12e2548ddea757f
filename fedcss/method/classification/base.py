"""A statistics method: sites summarise each class once, and the server joins the summaries."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from fedcss.core.payloads import Arrays, Kind
from fedcss.data.view import View
from fedcss.method.protocol import Predictor, SiteHalf, Turn
from fedcss.method.statistics.base import WHITENING, FrozenMethod
from fedcss.privacy.min_count import without_rare_features
from fedcss.scenario.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

Head = Callable[["Tensor"], "Tensor"]
"""From (images, features) to (images, classes)."""


class FeatureClassifier(FrozenMethod):
    """Classifies a frozen extractor's features, which a public whitening may project first."""

    task = "classification"

    @abstractmethod
    def head(self, summaries: Sequence[Arrays], settings: Settings) -> Head:
        """The classifier of the classes with these summaries."""

    def summary(self, features: "Tensor", weights: "Tensor", settings: Settings) -> Arrays:
        """What a site sends about one class. By default, the sums that the method declares."""
        from fedcss.method.statistics.halves import releasable_moments

        return releasable_moments(features, weights, self.sends(settings)[0], settings)

    def uses_units_once(self) -> bool:
        return True

    def receives(self, settings: Settings) -> Kind | None:
        return (
            Kind("whitening", {"whitening": f"{WHITENING}*"}) if settings.model.whitening else None
        )

    def prepare(self, settings: Settings, public: View) -> Arrays:
        from fedcss.method.statistics.features import public_whitening

        return public_whitening(public, settings)

    def site(self, turn: Turn) -> SiteHalf:
        from fedcss.method.statistics.halves import StatisticsSite

        return StatisticsSite(self, turn)

    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        from fedcss.method.statistics.halves import FeaturePredictor

        return FeaturePredictor(self, settings, model, classes)


class StatisticsMethod(FeatureClassifier):
    """One round a step. It sees one class at a time, and may summarise it in any way."""

    @abstractmethod
    def summarise(self, features: "Tensor", settings: Settings) -> Arrays:
        """What a site sends about one class, given its (images, features)."""

    @abstractmethod
    def join(self, summaries: Iterable[Arrays]) -> Arrays:
        """One summary from several of the same class. It must not depend on their order."""

    @abstractmethod
    def score(self, features: "Tensor", summary: Arrays) -> "Tensor":
        """How well each image fits a class. The class with the highest score is predicted."""

    def summary(self, features: "Tensor", weights: "Tensor", settings: Settings) -> Arrays:
        if not settings.privacy.dp:
            features = without_rare_features(features, settings.privacy.min_count)
        return self.summarise(features, settings)

    def head(self, summaries: Sequence[Arrays], settings: Settings) -> Head:
        import torch

        return lambda features: torch.stack([self.score(features, one) for one in summaries], 1)
