"""A statistics method: sites summarise each class once, and the server joins the summaries."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from fedcss.core.payloads import Arrays, Kind
from fedcss.data.view import View
from fedcss.method.protocol import Client, ClientContext, Predictor
from fedcss.method.statistics.base import WHITENING, FrozenMethod, Head
from fedcss.privacy.min_count import without_rare_features
from fedcss.scenario.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor


class FeatureClassifier(FrozenMethod):
    """The base of a classifier that is solved from sums over a frozen extractor's features.

    Set `uploads = (moments_kind(...),)` to name the sums, and override `head`. Since sums add,
    differential privacy and secure aggregation then work with it. A public whitening may project
    the features first.
    """

    task = "classification"

    @abstractmethod
    def head(self, summaries: Sequence[Arrays], settings: Settings) -> Head:
        """Return a function from (images, features) to (images, classes) of scores.

        `summaries` holds the sums of each class that has been released, added over the sites.
        """

    def summary(self, features: "Tensor", weights: "Tensor", settings: Settings) -> Arrays:
        """Return what a site sends about one class. By default, the sums that the method declares.

        `features` is (images, features), and `weights` holds each image's weight in a sum.
        """
        from fedcss.method.statistics.client import releasable_moments

        return releasable_moments(features, weights, self.uploads[0], settings)

    def uses_units_once(self) -> bool:
        return True

    def receives(self, settings: Settings) -> Kind | None:
        return (
            Kind("whitening", {"whitening": f"{WHITENING}*"}) if settings.model.whitening else None
        )

    def prepare(self, settings: Settings, public: View) -> Arrays:
        from fedcss.method.statistics.whitening import public_whitening

        return public_whitening(public, settings)

    def client(self, context: ClientContext) -> Client:
        from fedcss.method.statistics.client import StatisticsClient

        return StatisticsClient(context, self.uploads[0], self.summary)

    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        from fedcss.method.statistics.predictor import FeaturePredictor

        return FeaturePredictor(self.head, settings, model, classes)


class StatisticsMethod(FeatureClassifier):
    """The base of a classifier whose sites summarise each class in some way other than by sums.

    Declare the summary's fields in `uploads`. A site calls `summarise` for each class that arrives,
    the server calls `join` where a class comes again, and prediction calls `score`.
    """

    @abstractmethod
    def summarise(self, features: "Tensor", settings: Settings) -> Arrays:
        """Return what a site sends about one class, given its (images, features)."""

    @abstractmethod
    def join(self, summaries: Iterable[Arrays]) -> Arrays:
        """Merge several summaries of one class. The result must not depend on their order."""

    @abstractmethod
    def score(self, features: "Tensor", summary: Arrays) -> "Tensor":
        """Return how well each image fits one class, as (images,). The highest score wins."""

    def summary(self, features: "Tensor", weights: "Tensor", settings: Settings) -> Arrays:
        if not settings.privacy.dp:
            features = without_rare_features(features, settings.privacy.min_count)
        return self.summarise(features, settings)

    def head(self, summaries: Sequence[Arrays], settings: Settings) -> Head:
        import torch

        return lambda features: torch.stack([self.score(features, one) for one in summaries], 1)
