"""One observer's audit: every test that applies to what the strategy shares."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fedcss.audit import rates
from fedcss.audit.case import Case, MembershipScore
from fedcss.audit.layout import FALSE_POSITIVE_RATES
from fedcss.audit.losses import LossTests
from fedcss.audit.matching import Unit, grouped_by
from fedcss.audit.releases import Features, Observer, releases
from fedcss.audit.statistics import CROSS_FITTED, StatisticsTests
from fedcss.audit.structure import exposures
from fedcss.method.classification.base import FeatureClassifier
from fedcss.method.statistics.base import FrozenMethod
from fedcss.privacy.accounting import highest_gaussian_rate, highest_rate

KNOWN_FIELDS = {"sums", "means"}


@dataclass(frozen=True)
class Auditor:
    """Runs the membership tests that suit a run's strategy, and gathers their findings."""

    case: Case
    references: Sequence[Case]
    """The runs without half of the groups each, for the tests that compare with them."""
    claim: dict[str, Any] | None
    """The `privacy` of the run's summary."""

    def audit(self, observer: Observer, unit: Unit) -> dict[str, Any]:
        """Return what one observer can find out about one kind of unit, as `audit.json` has it."""
        case = self.case
        found: dict[str, Any] = {"observer": observer, "unit": unit}
        isolated = releases(case, observer) if isinstance(case.strategy, FrozenMethod) else None
        membership_scores: Iterable[MembershipScore]
        if isolated is not None and self._features:
            testable = [one for one in isolated if KNOWN_FIELDS & one.summary.keys()]
            membership_scores = self._statistics.membership_scores(testable)
        else:
            membership_scores = self._losses.membership_scores(observer)
        scored = (
            scored_image for scored_image in membership_scores if math.isfinite(scored_image.score)
        )
        by_test = grouped_by(scored, lambda scored_image: scored_image.test)
        delta = self.claim["delta"] if self.claim else 0
        found["tests"] = {
            test: rates.findings(some, unit, delta, tests=len(by_test), reused=test in CROSS_FITTED)
            for test, some in by_test.items()
        }
        if isolated is not None:
            found["exposures"] = exposures(case, isolated, self._features)
        return found | {"ceiling": self._ceiling(observer, unit)}

    def _ceiling(self, observer: Observer, unit: Unit) -> dict[str, float] | None:
        """The rates that no test can pass, if the claim covers this observer and unit."""
        claim = self.claim
        if (
            not claim
            or (claim["unit"], unit) == ("image", "group")
            or (claim["unit"], observer) == ("site", "server")
        ):
            return None
        bound = highest_gaussian_rate if claim["sample_rate"] == 1 else highest_rate
        epsilon = max(1e-6, *claim["epsilon"].values())
        return {str(rate): bound(rate, epsilon, claim["delta"]) for rate in FALSE_POSITIVE_RATES}

    @cached_property
    def _features(self) -> Features | None:
        return Features(self.case) if isinstance(self.case.strategy, FeatureClassifier) else None

    @cached_property
    def _statistics(self) -> StatisticsTests:
        assert self._features
        return StatisticsTests(self.case, self._features)

    @cached_property
    def _losses(self) -> LossTests:
        return LossTests(self.case, self.references)
