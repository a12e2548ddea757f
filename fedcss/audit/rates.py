"""From scores to a ROC, with intervals. No rate is given that the sample cannot support."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize, stats
from sklearn.metrics import roc_curve

from fedcss.audit.case import MembershipScore
from fedcss.audit.layout import FALSE_POSITIVE_RATES
from fedcss.audit.matching import (
    Sample,
    Scores,
    Stratum,
    Unit,
    grouped_by,
    matched,
    shuffled,
    stratified,
)

RISK = 0.05
FEWEST_FOR_AUC = 10
ROC_POINTS = 60
SHUFFLES = 9


def supported(false_positive_rate: float, non_members: float) -> bool:
    """Whether seeing no false positive at all would show the rate to be that low."""
    return non_members > 0 and 1 - RISK ** (1 / non_members) <= false_positive_rate


def true_positive_rate(
    members: Sample | Scores, others: Sample | Scores, rate: float
) -> dict[str, float] | None:
    """Return the share of members found at a false positive rate, with its interval.

    The threshold comes from the non-members alone, and the interval allows for its error too.
    """
    members, others = _sample(members), _sample(others)
    if not (members.size and supported(rate, others.size)):
        return None
    order, count = np.argsort(-others.scores), int(others.size)
    ranks = np.concatenate([[0], others.weights[order].cumsum() * count]).round(6)
    thresholds = np.concatenate([[np.inf], others.scores[order], [-np.inf]])
    strict, lax = stats.binom.interval(1 - RISK / 2, count, rate)
    value, low, high = (
        float(np.average(members.scores > threshold, weights=members.weights))
        for threshold in thresholds[ranks.searchsorted([int(rate * count + 1), strict, lax + 1])]
    )
    return {
        "value": value,
        "low": _lowest_share(low, members.size),
        "high": 1 - _lowest_share(1 - high, members.size),
    }


def area(
    members: Sample | Scores, others: Sample | Scores, risk: float = RISK, *, reused: bool = False
) -> dict[str, float] | None:
    """The AUC, with Newcombe's score interval, which keeps its width at 0 and 1.

    The interval is widened wherever DeLong's estimate finds more variance than Newcombe's formula.
    Non-members are `reused` if they are also each other's references. Every pair of them then
    enters two scores, which at most doubles their part of the variance.
    """
    members, others = _sample(members), _sample(others)
    if min(members.size, others.size) < FEWEST_FOR_AUC:
        return None
    m, n = members.size, others.size / (2 if reused else 1)
    beaten, beating = _placements(members, others), 1 - _placements(others, members)
    auc = round(float(members.weights @ beaten), 12)

    def variance(at: float) -> float:
        pairs = 1 + ((m + n) / 2 - 1) * ((1 - at) / (2 - at) + at / (1 + at))
        return at * (1 - at) * pairs / (m * n)

    delong = members.weights @ (beaten - auc) ** 2 / (m - 1)
    delong += others.weights @ (beating - auc) ** 2 / (n - 1)
    widening = max(1, float(delong) / variance(auc)) if 0 < auc < 1 else 1
    squared_limit = widening * stats.norm.isf(risk / 2) ** 2

    def end(bound: float) -> float:
        if auc == bound:
            return bound
        near = auc + 1e-9 * (bound - auc)
        return optimize.brentq(lambda x: (x - auc) ** 2 - squared_limit * variance(x), near, bound)

    return {"value": auc, "low": float(end(0)), "high": float(end(1))}


def least_epsilon(members: Sample, others: Sample, delta: float) -> float:
    """Return the lower bound on epsilon that the scores prove. Above the claim it shows a fault."""
    found = ((true_positive_rate(members, others, rate), rate) for rate in FALSE_POSITIVE_RATES)
    ratios = [(tpr["low"] - delta) / rate for tpr, rate in found if tpr]
    return math.log(max([1, *ratios]))


def findings(
    membership_scores: Sequence[MembershipScore],
    unit: Unit,
    delta: float,
    *,
    tests: int = 1,
    reused: bool = False,
) -> dict[str, Any]:
    """Return one test's results: overall, by site, by class, and with membership shuffled.

    `auc_among_tests` has the interval that still holds if the highest of so many `tests` is picked.
    """
    strata = stratified(membership_scores, unit)
    members, others = matched(strata)
    groups = len({scored_image.item.group for scored_image in membership_scores})

    def broken_down(key: Callable[[MembershipScore], str]) -> dict[str, Any]:
        parts = grouped_by(membership_scores, key).items()
        return {name: _rates(*matched(stratified(part, unit)), reused) for name, part in parts}

    return _rates(members, others, reused) | {
        "unmatched": groups - len(members.scores) - len(others.scores),
        "auc_among_tests": area(members, others, RISK / tests, reused=reused),
        "least_epsilon": least_epsilon(members, others, delta),
        "shuffled_auc": _shuffled_area(strata),
        "roc": _roc(members, others),
        "by_site": broken_down(lambda scored_image: scored_image.site),
        "by_class": broken_down(lambda scored_image: scored_image.label),
    }


def _rates(members: Sample, others: Sample, reused: bool) -> dict[str, Any]:
    return {
        "members": len(members.scores),
        "non_members": len(others.scores),
        "auc": area(members, others, reused=reused),
        "tpr": {str(r): true_positive_rate(members, others, r) for r in FALSE_POSITIVE_RATES},
    }


def _shuffled_area(strata: Sequence[Stratum]) -> dict[str, float] | None:
    """The median of several shuffles, since one alone would seem to fail one time in twenty."""
    areas = filter(None, (area(*matched(shuffled(strata, seed))) for seed in range(SHUFFLES)))
    ranked = sorted(areas, key=lambda found: found["value"])
    return ranked[len(ranked) // 2] if ranked else None


def _roc(members: Sample, others: Sample) -> list[list[float]]:
    """From the lowest false-positive rate that the sample supports."""
    if min(members.size, others.size) < FEWEST_FOR_AUC:
        return []
    truth = np.repeat([1, 0], [len(members.scores), len(others.scores)])
    scores, weights = map(np.concatenate, zip(members, others, strict=True))
    false, true, _ = roc_curve(truth, scores, sample_weight=weights, drop_intermediate=False)
    rates = np.geomspace(1 - RISK ** (1 / others.size), 1, ROC_POINTS)
    return np.stack([rates, true[np.searchsorted(false, rates, "right") - 1]], 1).round(5).tolist()


def _sample(scores: Sample | Scores) -> Sample:
    """Plain scores weigh the same."""
    if isinstance(scores, Sample):
        return scores
    return Sample(scores, np.ones(len(scores)) / len(scores))


def _placements(sample: Sample, rivals: Sample) -> Scores:
    """For each score, the share of the rivals that lie below it. A tie counts half."""
    order = rivals.scores.argsort()
    below, ranked = np.concatenate([[0], rivals.weights[order].cumsum()]), rivals.scores[order]
    ends = ranked.searchsorted(sample.scores, "left"), ranked.searchsorted(sample.scores, "right")
    return np.asarray(below[ends[0]] + below[ends[1]]) / 2


def _lowest_share(share: float, trials: float) -> float:
    """The lower end of Clopper and Pearson's interval, with half of the risk."""
    hits = share * trials
    return float(stats.beta.ppf(RISK / 4, hits, trials - hits + 1)) if hits > 1e-9 else 0.0
