"""Means and intervals over the runs of a series, which rest on independent repeats only.

Runs that share a split share its luck, so they are averaged, and the interval is taken over the
splits. If there is only one split, the next kind of seed that changed the result takes its place.
Runs with the same result, because a seed changed nothing, are copies and count once.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import NamedTuple

from fedcss.core.labels import ALL, NEW, OLD
from fedcss.core.seeds import digest
from fedcss.report.result import Result

SOURCES = (
    "splits",
    "split seeds on one test set",
    "class orders on one split",
    "training seeds on one split",
)
"""What can vary within a series. Runs that share an earlier one are not independent."""


class Observation(NamedTuple):
    """One run's value of a score."""

    draws: tuple[Hashable, ...]
    """What the run drew from each of the `SOURCES`."""
    outcome: Hashable
    """Stands for all of the run's scores at that step, so that a copy is told from a tie."""
    value: float


@dataclass(frozen=True)
class Estimate:
    """A mean over independent repeats."""

    values: Sequence[float]
    """One for each repeat."""
    basis: str
    """The repeats in words, such as "3 splits"."""

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def std(self) -> float | None:
        return stdev(self.values) if len(self.values) > 1 else None

    @property
    def margin(self) -> float | None:
        """Half of Student's 95% interval for the mean. Values that are all alike give none."""
        if not self.std or self.std < 1e-6:
            return None
        from scipy.special import stdtrit

        count = len(self.values)
        return float(stdtrit(count - 1, 0.975)) * self.std / math.sqrt(count)

    def __str__(self) -> str:
        if self.margin is None:
            return f"{self.mean:.1f}"
        return f"{self.mean:.1f} ± {max(self.margin, 0.1):.1f}"


def estimate(observations: Sequence[Observation]) -> Estimate | None:
    """Over the first of the `SOURCES` that changed the result."""
    if not observations:
        return None
    for depth, source in enumerate(SOURCES):
        distinct = {}
        for alike in _by_draw(observations, depth):
            mean = _nested_mean(alike, depth + 1)
            distinct[frozenset(one.outcome for one in alike), _coarse(mean)] = mean
        if len(distinct) > 1:
            return Estimate(list(distinct.values()), f"{len(distinct)} {source}")
    reason = "one run" if len(observations) == 1 else "the seeds changed nothing"
    return Estimate([_nested_mean(observations, 0)], f"none: {reason}")


@dataclass(frozen=True)
class Repeats:
    """The runs of one series."""

    results: Sequence[Result]

    def of(self, values: Iterable[float | None], step: int | None = None) -> Estimate | None:
        """From each run's value, or None if it has none, after a step: by default, the last."""
        return estimate(
            [
                Observation(self._draws[at], self._outcome(at, step), value)
                for at, value in enumerate(values)
                if value is not None
            ]
        )

    def score(self, label: str, metric: str, step: int | None = None) -> Estimate | None:
        """Of all sites together, after a step: by default, the last."""
        return self.of((one.score(label, metric, step) for one in self.results), step)

    def minus(self, baseline: "Repeats", metric: str) -> Estimate | None:
        """The final difference between runs that have the same seeds and the same test images."""
        partners = defaultdict(list)
        for at, other in enumerate(baseline.results):
            partners[_drawn_seeds(other)].append((other, baseline._outcome(at, None)))
        differences = []
        for at, one in enumerate(self.results):
            for other, outcome in partners[_drawn_seeds(one)]:
                ours, theirs = one.score(ALL, metric), other.score(ALL, metric)
                if ours is not None and theirs is not None and _tested_alike(one, other):
                    outcomes = self._outcome(at, None), outcome
                    differences.append(Observation(self._draws[at], outcomes, ours - theirs))
        return estimate(differences)

    def _outcome(self, at: int, step: int | None) -> Hashable:
        return self._outcomes[at].get(self.results[at].steps[-1] if step is None else step)

    @cached_property
    def _tests(self) -> list[str | None]:
        """Each run's test images, unless some run does not say which they were."""
        tests = [one.identity.get("test_digest") for one in self.results]
        return tests if all(tests) else [None] * len(tests)

    @cached_property
    def _draws(self) -> list[tuple[Hashable, ...]]:
        seeds = map(_drawn_seeds, self.results)
        return [(test or own[0], *own) for test, own in zip(self._tests, seeds, strict=True)]

    @cached_property
    def _outcomes(self) -> list[dict[int, str]]:
        """By step. Scores that depend on the order of the classes by definition are left out."""
        outcomes = []
        for result, test in zip(self.results, self._tests, strict=True):
            steps = defaultdict(list)
            for (step, site, label, metric), value in result.scores.items():
                if site == ALL and label not in (OLD, NEW) and "forgetting" not in metric:
                    steps[step].append((label, metric, _coarse(value)))
            outcomes.append({step: digest(test, sorted(some)) for step, some in steps.items()})
        return outcomes


def _drawn_seeds(result: Result) -> tuple[Hashable, Hashable, Hashable]:
    """The seeds of the data and their split, of the class order, and of training."""
    seeds = dict(result.seeds)
    order, training = seeds.pop("order", None), seeds.pop("training")
    return tuple(sorted(seeds.items())), order, training


def _tested_alike(first: Result, second: Result) -> bool:
    """Whether two runs are known to have been scored on the same images."""
    for key in ("test_digest", "data_digest"):
        if first.identity.get(key) and second.identity.get(key):
            return bool(first.identity[key] == second.identity[key])
    return False


def _by_draw(observations: Iterable[Observation], depth: int) -> list[list[Observation]]:
    alike = defaultdict(list)
    for one in observations:
        alike[one.draws[depth]].append(one)
    return list(alike.values())


def _nested_mean(observations: Sequence[Observation], depth: int) -> float:
    """Each draw weighs the same, however many runs share it."""
    if depth == len(SOURCES) or len(observations) == 1:
        return fmean(one.value for one in observations)
    return fmean(_nested_mean(alike, depth + 1) for alike in _by_draw(observations, depth))


def _coarse(percentage: float) -> float:
    """Copies can differ in their last digits, since sums are taken in another order."""
    return round(round(percentage, 8), 1)
