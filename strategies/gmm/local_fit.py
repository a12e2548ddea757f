"""The paper's algorithm: each site fits mixtures to its own images, and the server pools them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fedcss import learning
from fedcss.core.payloads import Arrays, Kind, per_class_kind
from fedcss.method.classification.base import StatisticsMethod
from fedcss.privacy.min_count import least_support
from fedcss.scenario.settings import Settings
from fedcss.strategies.gmm.bayes import BayesClassifier

if TYPE_CHECKING:
    from torch import Tensor


class LocalFit(BayesClassifier, StatisticsMethod):
    """Sites send their own mixtures, which do not add, and which one image can move at will."""

    @property
    def uploads(self) -> tuple[Kind, ...]:  # type: ignore[override]
        return (per_class_kind("mixtures", self._fields),)

    @property
    def _fields(self) -> tuple[str, ...]:
        usual = "means", "stds", "counts"
        return (*usual, "weights") if self.learn_weights else usual

    def summarise(self, features: "Tensor", settings: Settings) -> Arrays:
        floor = self.variance_floor / features.shape[1]
        support = least_support(settings.privacy.min_count)
        fitted = learning.fit_releasable_mixtures(
            features, self.components, floor, support, learn_weights=self.learn_weights
        )
        sent = {name: a[None] for name, a in fitted._asdict().items() if name in self._fields}
        return sent | {"counts": features.new_tensor([len(features)]).long()}

    def join(self, summaries: Iterable[Arrays]) -> Arrays:
        """Stack the sites' fits, sorted by their content."""
        import torch

        fields = self._fields
        fits = [fit for one in summaries for fit in zip(*map(one.__getitem__, fields), strict=True)]
        fits.sort(key=lambda fit: [array.numpy().tobytes() for array in fit])
        return {field: torch.stack([fit[at] for fit in fits]) for at, field in enumerate(fields)}

    def score(self, features: "Tensor", summary: Arrays) -> "Tensor":
        return self.log_posterior(features, learning.pool_mixtures(**summary), summary)
