"""From scores to a ROC, with intervals. No rate is given that the sample cannot support."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import roc_auc_score, roc_curve

from fedcss.audit.case import Verdict, lot

Unit = Literal["image", "group"]
Scores = NDArray[np.float64]

FALSE_POSITIVE_RATES = (0.1, 0.01, 0.001)
RISK = 0.05
FEWEST_FOR_AUC = 10
ROC_POINTS = 60


def supported(false_positive_rate: float, non_members: int) -> bool:
    """Whether seeing no false positive at all would show the rate to be that low."""
    return non_members > 0 and 1 - RISK ** (1 / non_members) <= false_positive_rate


def true_positive_rate(members: Scores, others: Scores, rate: float) -> dict[str, float] | None:
    """The threshold comes from the non-members alone, and the interval allows for its error too."""
    if not (len(members) and supported(rate, len(others))):
        return None
    thresholds = np.concatenate([[np.inf], -np.sort(-others), [-np.inf]])
    strict, lax = stats.binom.interval(1 - RISK / 2, len(others), rate)
    found = [
        int((members > thresholds[int(k)]).sum()) for k in (rate * len(others) + 1, strict, lax + 1)
    ]
    return {
        "value": found[0] / len(members),
        "low": _clopper_pearson(found[1], len(members))[0],
        "high": _clopper_pearson(found[2], len(members))[1],
    }


def area(members: Scores, others: Scores) -> dict[str, float] | None:
    """The AUC, with Hanley and McNeil's interval."""
    m, n = len(members), len(others)
    if min(m, n) < FEWEST_FOR_AUC:
        return None
    auc = float(roc_auc_score(*_labelled(members, others)))
    first, second = auc / (2 - auc) - auc**2, 2 * auc**2 / (1 + auc) - auc**2
    margin = 1.96 * math.sqrt(
        max(0, auc * (1 - auc) + (m - 1) * first + (n - 1) * second) / (m * n)
    )
    return {"value": auc, "low": max(0, auc - margin), "high": min(1, auc + margin)}


def least_epsilon(members: Scores, others: Scores, delta: float) -> float:
    """A lower bound that these results prove. Above a claimed epsilon it would signal a fault."""
    found = ((true_positive_rate(members, others, rate), rate) for rate in FALSE_POSITIVE_RATES)
    ratios = [(tpr["low"] - delta) / rate for tpr, rate in found if tpr]
    return math.log(max([1, *ratios]))


def findings(verdicts: Sequence[Verdict], unit: Unit, delta: float) -> dict[str, Any]:
    """Of one test: overall, by site and by class, and with membership shuffled as a control."""
    members, others = by_unit(verdicts, unit)
    shuffled = by_unit(_shuffled(verdicts), unit)

    def broken_down(key: Callable[[Verdict], str]) -> dict[str, Any]:
        return {
            name: _rates(*by_unit(part, unit)) for name, part in _sorted_by(verdicts, key).items()
        }

    return _rates(members, others) | {
        "least_epsilon": least_epsilon(members, others, delta),
        "shuffled_auc": area(*shuffled),
        "roc": _roc(members, others),
        "by_site": broken_down(lambda verdict: verdict.site),
        "by_class": broken_down(lambda verdict: verdict.label),
    }


def by_unit(verdicts: Iterable[Verdict], unit: Unit) -> tuple[Scores, Scores]:
    """One score a group, so that they are independent: its mean, or one image's at random."""
    sides: tuple[list[float], list[float]] = [], []
    for alike in _sorted_by(verdicts, lambda verdict: verdict.item.group).values():
        if unit == "image":
            alike = [min(alike, key=lambda verdict: lot(verdict.item.id, "image", 2**30))]
        sides[not alike[0].member].append(sum(one.score for one in alike) / len(alike))
    return np.array(sides[0]), np.array(sides[1])


def _rates(members: Scores, others: Scores) -> dict[str, Any]:
    return {
        "members": len(members),
        "non_members": len(others),
        "auc": area(members, others),
        "tpr": {str(r): true_positive_rate(members, others, r) for r in FALSE_POSITIVE_RATES},
    }


def _roc(members: Scores, others: Scores) -> list[list[float]]:
    """From the lowest false-positive rate that the sample supports."""
    if min(len(members), len(others)) < FEWEST_FOR_AUC:
        return []
    false, true, _ = roc_curve(*_labelled(members, others))
    rates = np.geomspace(1 - RISK ** (1 / len(others)), 1, ROC_POINTS)
    return np.stack([rates, true[np.searchsorted(false, rates, "right") - 1]], 1).round(5).tolist()


def _shuffled(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Within each site and class, so that a difference between those would still show."""
    random, membership = np.random.default_rng(0), dict[str, bool]()
    for cell in _sorted_by(verdicts, lambda verdict: f"{verdict.site}\0{verdict.label}").values():
        groups = {verdict.item.group: verdict.member for verdict in cell}
        membership |= dict(zip(groups, random.permutation(list(groups.values())), strict=True))
    return [verdict._replace(member=bool(membership[verdict.item.group])) for verdict in verdicts]


def _sorted_by(
    verdicts: Iterable[Verdict], key: Callable[[Verdict], str]
) -> dict[str, list[Verdict]]:
    parts = defaultdict(list)
    for verdict in verdicts:
        parts[key(verdict)].append(verdict)
    return parts


def _labelled(members: Scores, others: Scores) -> tuple[Scores, Scores]:
    return np.repeat([1.0, 0.0], [len(members), len(others)]), np.concatenate([members, others])


def _clopper_pearson(hits: int, trials: int) -> tuple[float, float]:
    interval = stats.binomtest(hits, trials).proportion_ci(1 - RISK / 2)
    return float(interval.low), float(interval.high)
