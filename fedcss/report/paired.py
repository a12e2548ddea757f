"""Paired tests between two series, and their correction for the number of comparisons.

Runs are paired if they have the same seeds and the same test images. Their differences vary for two
reasons, and a test allows for each as far as the runs show it:

- Between repeats. Splits and folds share training images, so the plain variance of their mean is
  too small, and is corrected as by Nadeau and Bengio (2003).
- Between patients, if every repeat was tested on the same ones.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import variance
from typing import NamedTuple

from fedcss.core.labels import ALL
from fedcss.report.cells import Interval
from fedcss.report.repeats import SPLITS, Observation, Repeats, estimate
from fedcss.report.result import Result
from fedcss.store.image_scores import paired_difference
from fedcss.store.run_folder import RunFolder

LOWEST_P = 1e-16


class Noise(NamedTuple):
    """One reason for which a mean difference is uncertain."""

    variance: float
    degrees_of_freedom: float
    over: str


class Difference(NamedTuple):
    """By how much one series' score exceeds another's. Without noise to go by there is no test."""

    value: float
    interval: Interval | None = None
    p: float | None = None
    """The two-sided p-value, before any correction."""


def difference(ours: Repeats, theirs: Repeats, metric: str, site: str = ALL) -> Difference | None:
    """Test the scores after the last step. None means that no runs can be paired."""
    partners = list(_partners(ours.runs, theirs.runs))
    alike = [
        (at, other) for at, other in partners if _tested_alike(ours.runs[at], theirs.runs[other])
    ]
    pairs, observations = [], []
    for at, other in alike if alike or site == ALL else partners:
        pair = ours.runs[at], theirs.runs[other]
        first, second = (run.score(ALL, metric, site=site) for run in pair)
        if first is not None and second is not None:
            pairs.append(pair)
            outcomes = ours.draws.outcome(at), theirs.draws.outcome(other)
            observations.append(Observation(ours.draws.of_runs[at], outcomes, first - second))
    if not (found := estimate(observations)):
        return None
    same_patients = found.source != SPLITS or site != ALL
    patients = list(_between_patients(pairs, metric, site)) if same_patients else []
    if not (alike or patients):  # Only the patients' scores show that an external site is the same.
        return None
    noises, run = [], pairs[0][0]
    if found.source == SPLITS:
        folds = run.setting("data.split.folds")
        share = 1 / folds if folds else run.setting("data.split.test")
        over = f"{len(found.values)} {'folds' if folds else 'splits'}"
        noises.append(between_repeats(found.values, over, tested_share=share))
    elif found.source:
        noises.append(between_repeats(found.values, found.basis))
    return t_test(found.mean, noises + patients)


def between_repeats(differences: Sequence[float], over: str, tested_share: float = 0) -> Noise:
    """Give the variance of the mean. For splits of one data set, say which share each tested."""
    factor = 1 / len(differences) + tested_share / (1 - tested_share)
    return Noise(factor * variance(differences), len(differences) - 1, over)


def t_test(mean: float, noises: Sequence[Noise]) -> Difference:
    """Apply Student's test. The margins of several noises add as squares, at every level.

    Satterthwaite's degrees of freedom would give too many false positives with two or three seeds.
    """
    from scipy.optimize import brentq
    from scipy.special import stdtrit

    def margin(level: float) -> float:
        parts = (stdtrit(one.degrees_of_freedom, level / 2) * one.variance**0.5 for one in noises)
        return math.hypot(*parts)

    if (reach := margin(0.05)) < 1e-9:
        return Difference(mean)
    interval = Interval(mean - reach, mean + reach, ", and ".join(one.over for one in noises))
    if not margin(1) < abs(mean) < margin(LOWEST_P):
        return Difference(mean, interval, LOWEST_P if abs(mean) > reach else 1.0)
    exponent = brentq(lambda x: margin(10**x) - abs(mean), math.log10(LOWEST_P), 0)
    return Difference(mean, interval, 10**exponent)


def holm(p_values: Sequence[float], comparisons: int) -> list[float]:
    """Adjust p-values by Holm's method. Comparisons beyond those given count as having p = 1."""
    adjusted, highest = list(p_values), 0.0
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[at] = highest = max(highest, min(1.0, (comparisons - rank) * p_values[at]))
    return adjusted


def _between_patients(
    pairs: Sequence[tuple[Result, Result]], metric: str, site: str
) -> Iterator[Noise]:
    """The scores of single images are in `private/`, so bundles and old folders yield nothing."""
    from scipy.special import stdtrit

    ours, theirs = ([RunFolder(run.path) for run in side] for side in zip(*pairs, strict=True))
    if found := paired_difference(ours, theirs, metric, site):
        error = (found.high - found.low) / 2 / float(stdtrit(found.groups - 1, 0.975))
        yield Noise(error**2, found.groups - 1, pairs[0][0].unit)


def _partners(ours: Sequence[Result], theirs: Sequence[Result]) -> Iterator[tuple[int, int]]:
    """Yield the places of two runs that have the same seeds and fold. Their sites may differ."""
    for (at, one), (other, partner) in product(enumerate(ours), enumerate(theirs)):
        agree = all(partner.seeds.get(name, seed) == seed for name, seed in one.seeds.items())
        if (
            agree
            and one.fold == partner.fold
            and one.seeds.get("order") == partner.seeds.get("order")
        ):
            yield at, other


def _tested_alike(first: Result, second: Result) -> bool:
    """Say whether two runs are known to have been scored on the same images."""
    for key in ("test_digest", "data_digest"):
        if first.identity.get(key) and second.identity.get(key):
            return bool(first.identity[key] == second.identity[key])
    return False
