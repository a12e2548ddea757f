"""What the Gaussian mechanism costs: exactly, or with sampling by Opacus's accountants."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

from fedcss.scenario.settings import DifferentialPrivacy

PRV_LIMIT = 30
"""Above this epsilon the PRV accountant runs out of range, and the looser RDP bound stands."""


@dataclass(frozen=True)
class Terms:
    """The parameters of differential privacy that all the releases of a run have in common.

    They follow from the scenario, and none of them depends on the data.
    """

    dp: DifferentialPrivacy
    sample_rate: float
    most_releases: int
    """The most noisy sums that one unit can be part of, in the whole run."""

    @property
    def units_once(self) -> bool:
        """Whether no unit is behind two uploads of a run."""
        return self.most_releases == 1

    @property
    def noise_multiplier(self) -> float:
        dp = self.dp
        return dp.noise_multiplier or noise_for(
            dp.epsilon, self.sample_rate, self.most_releases, dp.delta
        )

    def epsilon(self, releases: int) -> float:
        releases = min(releases, self.most_releases)
        return epsilon_spent(self.noise_multiplier, self.sample_rate, releases, self.dp.delta)


def gaussian_delta(epsilon: float, noise_multiplier: float) -> float:
    """The exact delta of one release (Balle and Wang, 2018)."""
    from scipy.special import log_ndtr

    half, shift = 0.5 / noise_multiplier, epsilon * noise_multiplier
    return math.exp(log_ndtr(half - shift)) - math.exp(epsilon + log_ndtr(-half - shift))


def epsilon_spent(
    noise_multiplier: float, sample_rate: float, releases: int, delta: float
) -> float:
    return composed_epsilon(((noise_multiplier, sample_rate, releases),), delta)


@cache
def composed_epsilon(history: tuple[tuple[float, float, int], ...], delta: float) -> float:
    """Return the epsilon of several kinds of release together.

    `history` holds a noise multiplier, a sample rate and a number of releases for each kind.
    """
    if not (history := tuple(entry for entry in history if entry[2])):
        return 0.0
    if all(sample_rate == 1 for _, sample_rate, _ in history):
        combined = 1 / math.hypot(*(math.sqrt(releases) / noise for noise, _, releases in history))
        return _least(lambda epsilon: gaussian_delta(epsilon, combined) <= delta, 1e-9)
    from opacus.accountants import PRVAccountant, RDPAccountant

    bound = math.inf
    with warnings.catch_warnings(action="ignore"):
        for accountant in (RDPAccountant(), PRVAccountant()):
            accountant.history = list(history)
            bound = min(bound, float(accountant.get_epsilon(delta)))
            if bound > PRV_LIMIT:
                break
    return bound


@cache
def noise_for(epsilon: float, sample_rate: float, releases: int, delta: float) -> float:
    """The least noise multiplier with which so many releases stay within epsilon."""
    if sample_rate == 1:
        single = _least(lambda noise: gaussian_delta(epsilon, noise) <= delta, 1e-9)
        return single * (1 + 1e-8) * math.sqrt(releases)
    return _least(lambda noise: epsilon_spent(noise, sample_rate, releases, delta) <= epsilon, 5e-3)


def highest_rate(false_positive_rate: float, epsilon: float, delta: float) -> float:
    """No membership test finds more members than this, under (epsilon, delta)."""
    growth = math.exp(min(epsilon, 100))
    rates = growth * false_positive_rate + delta, 1 - (1 - false_positive_rate - delta) / growth
    return min(1.0, *rates)


def highest_gaussian_rate(false_positive_rate: float, epsilon: float, delta: float) -> float:
    """Return a tighter `highest_rate`, for releases that are all Gaussian and none sampled."""
    normal = NormalDist()
    return normal.cdf(normal.inv_cdf(false_positive_rate) + 1 / noise_for(epsilon, 1, 1, delta))


def _least(enough: Callable[[float], bool], tolerance: float) -> float:
    """Find by bisection the least value that is `enough`. Any error is on the high side."""
    low, high = 0.0, 1.0
    while not enough(high):
        low, high = high, 2 * high
    while high - low > tolerance * high and high > 1e-9:
        middle = (low + high) / 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
