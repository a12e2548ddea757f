"""Means and intervals over the runs of a series, which rest on independent repeats only.

Runs that share a split share its luck, so they are averaged, and the interval is taken over the
splits. If there is only one split, the next kind of seed that changed the result takes its place.
Runs with the same result, because a seed changed nothing, are copies and count once.
Repeats that were all tested on the same patients share their luck, which widens the interval.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, stdev
from typing import NamedTuple

from fedcss.core.labels import ALL, NEW, OLD
from fedcss.core.seeds import digest
from fedcss.report.cells import Interval
from fedcss.report.folds import with_folds_pooled
from fedcss.report.result import Result

SPLITS = "splits"
SOURCES = (
    SPLITS,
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
    """The value of each repeat."""
    source: str = ""
    """Which of the `SOURCES` the repeats differ in. It is empty if there is only one."""
    by_patient: Interval | None = None
    """The mean of the runs' own intervals, as distances from their scores."""

    @property
    def basis(self) -> str:
        """The repeats in words, such as "3 splits"."""
        return f"{len(self.values)} {self.source}"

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

    @property
    def interval(self) -> Interval | None:
        """The 95% interval over the repeats and the patients, whose margins add as squares."""
        margins = {self.basis: (margin, margin)} if (margin := self.margin) else {}
        if self.by_patient:
            margins[self.by_patient.over] = self.by_patient.low, self.by_patient.high
        if not margins:
            return None
        below, above = (math.hypot(*side) for side in zip(*margins.values(), strict=True))
        low, high = self.mean - below, self.mean + above
        if self.by_patient:  # Only a share in per cent has an interval over patients.
            low, high = max(low, 0), min(high, 100)
        return Interval(low, high, ", and ".join(margins))


def estimate(observations: Sequence[Observation]) -> Estimate | None:
    """Take the mean over the first of the `SOURCES` that changed the result."""
    if not observations:
        return None
    for depth, source in enumerate(SOURCES):
        distinct = {}
        for alike in _by_draw(observations, depth):
            mean = _nested_mean(alike, depth + 1)
            distinct[frozenset(one.outcome for one in alike), _coarse(mean)] = mean
        if len(distinct) > 1:
            return Estimate(list(distinct.values()), source)
    return Estimate([_nested_mean(observations, 0)])


@dataclass(frozen=True)
class Draws:
    """What each of some results drew by chance, and what came of it."""

    results: Sequence[Result]

    @cached_property
    def of_runs(self) -> list[tuple[Hashable, ...]]:
        """For each result, its draw from each of the `SOURCES`."""
        seeds = map(_drawn_seeds, self.results)
        return [(test or own[0], *own) for test, own in zip(self._tests, seeds, strict=True)]

    def outcome(self, at: int, step: int | None = None) -> Hashable:
        """Stand for one result's main scores after a step: by default, the last."""
        return self._outcomes[at].get(self.results[at].steps[-1] if step is None else step)

    @cached_property
    def _tests(self) -> list[str | None]:
        """Each run's test images, unless some run does not say which they were."""
        tests = [one.identity.get("test_digest") for one in self.results]
        return tests if all(tests) else [None] * len(tests)

    @cached_property
    def _outcomes(self) -> list[dict[int, str]]:
        """Scores that depend on the order of the classes by definition are left out."""
        outcomes = []
        for result, test in zip(self.results, self._tests, strict=True):
            steps, main = defaultdict(list), (result.headline, result.per_class)
            for (step, site, label, metric), value in result.scores.items():
                is_main = metric.removeprefix("validation_") in main
                if site == ALL and is_main and label not in (OLD, NEW):
                    steps[step].append((label, metric, _coarse(value)))
            outcomes.append({step: digest(test, sorted(some)) for step, some in steps.items()})
        return outcomes


@dataclass(frozen=True)
class Repeats:
    """The runs of one series."""

    runs: Sequence[Result]

    @cached_property
    def results(self) -> list[Result]:
        """Its runs, with the folds of each cross-validation taken together as one."""
        return with_folds_pooled(self.runs)

    @property
    def runs_used(self) -> int:
        """How many of its runs stand behind its scores."""
        return sum(len(result.runs) for result in self.results)

    @cached_property
    def metrics(self) -> list[str]:
        """The metrics of which it has a mean over all classes and sites."""
        keys = (key for result in self.results for key in result.scores)
        return list(dict.fromkeys(key[3] for key in keys if key[1:3] == (ALL, ALL)))

    @cached_property
    def draws(self) -> Draws:
        """What each of its runs drew, with every fold by itself."""
        return Draws(self.runs)

    def of(self, measure: Callable[[Result], float | None]) -> Estimate | None:
        """Estimate anything that a run may have at its end. Folds give the mean of their values."""
        known = ([v for v in map(measure, one.runs) if v is not None] for one in self.results)
        return self._estimate(fmean(values) if values else None for values in known)

    def score(
        self, label: str, metric: str, step: int | None = None, site: str = ALL
    ) -> Estimate | None:
        """Estimate a score after a step, by default the last, at `all` or an external site."""
        values = [one.score(label, metric, step, site) for one in self.results]
        found = self._estimate(values, step)
        if not found or (found.source == SPLITS and site == ALL):
            return found
        reaches = []
        for result, value in zip(self.results, values, strict=True):
            if value is not None:
                if not (interval := result.interval(label, metric, step, site)):
                    return found
                reaches.append((value - interval.low, interval.high - value))
        below, above = map(fmean, zip(*reaches, strict=True))
        return replace(found, by_patient=Interval(below, above, self.runs[0].unit))

    def _estimate(self, values: Iterable[float | None], step: int | None = None) -> Estimate | None:
        draws = self._pooled_draws
        return estimate(
            [
                Observation(draws.of_runs[at], draws.outcome(at, step), value)
                for at, value in enumerate(values)
                if value is not None
            ]
        )

    @cached_property
    def _pooled_draws(self) -> Draws:
        return Draws(self.results)


def _drawn_seeds(result: Result) -> tuple[Hashable, Hashable, Hashable]:
    """Return the seeds of the data and their split, of the class order, and of training."""
    seeds = dict(result.seeds)
    order, training = seeds.pop("order", None), seeds.pop("training")
    return tuple(sorted(seeds.items())), order, training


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
