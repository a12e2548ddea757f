"""Linear discriminant analysis with shrinkage, from sums that add exactly."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, NonNegativeFloat

from fedcss import learning
from fedcss.core.payloads import Arrays
from fedcss.method.classification.base import FeatureClassifier
from fedcss.method.statistics.base import Head, moments_kind
from fedcss.scenario.options import Fraction
from fedcss.scenario.settings import Settings


class LDA(FeatureClassifier):
    """Sites send each class's count, sum and second moment, for one shared covariance."""

    uploads = (moments_kind("products"),)

    shrinkage: Annotated[float, Field(gt=0, le=1)] = 0.25
    """How far the shared covariance is shrunk towards its diagonal."""
    balance: Fraction = 0.5
    """The weights in the shared covariance: 0 weighs every image the same, and 1 every class."""
    small_class_bonus: NonNegativeFloat = 2.0
    """The weight of a bonus for classes of few images, whose means are less exact.

    1 removes the bias against them if the images are independent. Under differential privacy there
    is no bonus.
    """

    def head(self, summaries: Sequence[Arrays], settings: Settings) -> Head:
        bonus = 0 if settings.privacy.dp else self.small_class_bonus
        return learning.moments.discriminant(summaries, self.balance, self.shrinkage, bonus)
