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
    """Of the covariance, towards its diagonal."""
    balance: Fraction = 0.5
    """In the covariance, an image weighs its class's size to the power -balance."""
    small_class_bonus: NonNegativeFloat = 2.0
    """1 removes the bias against a class of few independent images. Noisy means get none."""

    def head(self, summaries: Sequence[Arrays], settings: Settings) -> Head:
        bonus = 0 if settings.privacy.dp else self.small_class_bonus
        return learning.moments.discriminant(summaries, self.balance, self.shrinkage, bonus)
