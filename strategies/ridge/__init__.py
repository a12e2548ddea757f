"""Class-balanced ridge regression on frozen features, from sums that add exactly."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated

from pydantic import Field, PositiveFloat

from fedcss import learning
from fedcss.core.payloads import Arrays, Kind
from fedcss.method.classification.base import FeatureClassifier
from fedcss.method.protocol import Client, ClientContext, Predictor
from fedcss.method.statistics.base import SCALES, FrozenMethod, Head, moments_kind
from fedcss.scenario.options import Fraction, Problem
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step

PATCH_SCALES = {
    "frames": SCALES["counts"],
    **{field: SCALES[field] for field in ("counts", "sums", "products")},
}
PATCH_SUMS = Kind(
    "moments",
    {f"all_{field}": f"class:all/{field}" for field in PATCH_SCALES}
    | {field: f"*/{field}" for field in PATCH_SCALES},
    per_class=True,
    scales={prefix + field: s for prefix in ("all_", "") for field, s in PATCH_SCALES.items()},
    additive=True,
)
"""A patch is in the sums of `all` and of at most one lesion, so each has fields of its own."""


class Ridge(FrozenMethod):
    """A frozen encoder, and sums over each class's patches: one round a step, with no gradient."""

    task = "segmentation"
    uploads = (PATCH_SUMS,)
    sums_overlap = True

    features: Annotated[int, Field(ge=8, le=16384)] = 2048
    """The number of random ReLU features that each patch is expanded to."""
    penalty: PositiveFloat = 0.1
    """The ridge penalty, as a share of the features' mean square."""
    balance: Fraction = 0.5
    """How far rare classes are favoured: 0 weighs every patch the same, and 1 every class."""
    pseudo_labels: bool = False
    """Whether a second round moves patches that seem to show other sites' new classes to them.

    Each site finds those in its own background, with the model of the other sites.
    """

    def rounds(self, settings: Settings, step: Step) -> int:
        return 2 if self.pseudo_labels else 1

    def receives(self, settings: Settings) -> Kind | None:
        return PATCH_SUMS if self.pseudo_labels else None

    def conflicts(self, settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
        yield from super().conflicts(settings, steps)
        if self.pseudo_labels and settings.privacy.dp:
            cause = "one frame would change the labels of all the others, which voids privacy.dp"
            yield ("strategy", "pseudo_labels"), cause

    def client(self, context: ClientContext) -> Client:
        from fedcss.strategies.ridge.patches import PatchClient

        return PatchClient(self, context, self.features)

    def predictor(self, settings: Settings, model: Arrays, classes: tuple[str, ...]) -> Predictor:
        from fedcss.strategies.ridge.patches import PatchPredictor

        fit = partial(
            learning.moments.ridge,
            balance=self.balance,
            penalty=self.penalty,
            reflect=not settings.privacy.dp,
        )
        return PatchPredictor(settings, model, classes, fit)


class RidgeClassifier(FeatureClassifier):
    """Sites send each class's count, sum and second moment, for a least-squares classifier."""

    uploads = (moments_kind("products"),)

    penalty: PositiveFloat = 0.03
    """The ridge penalty, as a share of the features' mean square."""
    balance: Fraction = 1.0
    """How far rare classes are favoured: 0 weighs every image the same, and 1 every class."""

    def head(self, summaries: Sequence[Arrays], settings: Settings) -> Head:
        return learning.moments.ridge(summaries, self.balance, self.penalty)
