"""`gmm` under differential privacy: one Gaussian for each feature, from sums with noise."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from fedcss import learning
from fedcss.core.payloads import Arrays
from fedcss.method.statistics.base import Head, moments_kind
from fedcss.scenario.settings import Settings
from fedcss.strategies.gmm.bayes import BayesClassifier

if TYPE_CHECKING:
    from torch import Tensor


class NoisyGaussian(BayesClassifier):
    """Sites send each class's count, sum and sum of squares, to which an image adds at most 1."""

    uploads = (moments_kind("squares"),)

    def remarks(self, settings: Settings) -> Iterator[str]:
        yield "under privacy.dp, gmm sends noisy sums and fits one Gaussian to each feature"

    def head(self, summaries: Sequence[Arrays], settings: Settings) -> Head:
        import torch

        return lambda features: torch.stack([self._score(features, one) for one in summaries], 1)

    def _score(self, features: "Tensor", sums: Arrays) -> "Tensor":
        gaussians = learning.starting_mixtures(sums, 1, self.variance_floor / features.shape[1])
        return self.log_posterior(features, gaussians, sums)
