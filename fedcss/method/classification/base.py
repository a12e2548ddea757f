"""A statistics method: sites summarise each class once, and the server joins the summaries."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fedcss.core.payloads import Arrays
from fedcss.method.protocol import Predictor, ServerHalf, SiteHalf, Strategy, Turn
from fedcss.scenario.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor


class StatisticsMethod(Strategy):
    """One round a step, on a frozen extractor's features. Each method sees one class at a time."""

    task = "classification"
    rereads = False

    @abstractmethod
    def summarise(self, features: "Tensor", settings: Settings) -> Arrays:
        """What a site sends about one class, given its (images, features)."""

    @abstractmethod
    def join(self, summaries: Iterable[Arrays]) -> Arrays:
        """One summary from several of the same class. It must not depend on their order."""

    @abstractmethod
    def score(self, features: "Tensor", summary: Arrays) -> "Tensor":
        """How well each image fits a class. The class with the highest score is predicted."""

    def server(self, settings: Settings) -> ServerHalf:
        from fedcss.method.classification.halves import StatisticsServer

        return StatisticsServer(self, settings)

    def site(self, turn: Turn) -> SiteHalf:
        from fedcss.method.classification.halves import StatisticsSite

        return StatisticsSite(self, turn)

    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        from fedcss.method.classification.halves import classify

        return lambda view: classify(self, settings, model, classes, view)
