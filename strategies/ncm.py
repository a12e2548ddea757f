"""The nearest class mean: the least that a site can send."""

from collections.abc import Sequence

from fedcss import learning
from fedcss.core.payloads import Arrays
from fedcss.method.classification.base import FeatureClassifier
from fedcss.method.statistics.base import Head, moments_kind
from fedcss.scenario.settings import Settings


class NCM(FeatureClassifier):
    """Sites send each class's count and sum; the mean with the highest cosine wins."""

    uploads = (moments_kind(),)

    def head(self, summaries: Sequence[Arrays], settings: Settings) -> Head:
        return learning.moments.nearest_mean(summaries)
