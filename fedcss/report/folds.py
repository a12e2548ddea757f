"""The folds of a cross-validation, taken together as one result."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from fedcss.core.seeds import digest
from fedcss.report.result import Key, Limits, Result, Scores
from fedcss.store.run_folder import RunFolder
from fedcss.store.sums import pooled_scores


@dataclass(frozen=True)
class CrossValidation(Result):
    """Its scores are those of all the folds' test images together. Its files are the first fold's.

    Every fold tests the same images at an external site, so its scores are averaged instead.
    So are all scores if a fold has no sums, as a bundle has none.
    """

    folds: tuple[Result, ...]

    @property
    def runs(self) -> Sequence[Result]:
        return self.folds

    @property
    def missing(self) -> int:
        """How many of its folds are not among the complete runs."""
        return int(self.setting("data.split.folds")) - len(self.folds)

    @property
    def is_pooled(self) -> bool:
        """Whether its scores come from the folds' sums, and are no mere mean of their scores."""
        return bool(self._pooled)

    @cached_property
    def seeds(self) -> dict[str, int]:
        return _without_fold(self.folds[0])

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All complete cross-validations of a series have tested the same images."""
        tested = sorted(str(fold.identity.get("test_digest")) for fold in self.folds)
        return {"test_digest": digest(tested if self.missing else None)}

    @cached_property
    def scores(self) -> Scores:
        pooled = {key: value for key, (value, *_) in self._pooled.items()}
        return pooled | {
            key: fmean(one.scores[key] for one in self.folds) for key in self._averaged
        }

    @cached_property
    def limits(self) -> Limits:
        limits = {
            key: (low, high)
            for key, (_, low, high) in self._pooled.items()
            if low is not None and high is not None
        }
        for key in self._averaged:
            if key[1] in self.external and all(key in fold.limits for fold in self.folds):
                lows, highs = zip(*(fold.limits[key] for fold in self.folds), strict=True)
                limits[key] = fmean(lows), fmean(highs)
        return limits

    @cached_property
    def _pooled(self) -> dict[Key, tuple[float, float | None, float | None]]:
        folders = [RunFolder(fold.path) for fold in self.folds]
        return {
            (one.step, one.site, one.label, one.metric): (one.value, one.low, one.high)
            for one in pooled_scores(folders, self.setting("evaluation.groups") or {})
        }

    @cached_property
    def _averaged(self) -> list[Key]:
        """The scores that every fold has, and that are not pooled."""
        first, *others = self.folds
        return [
            key
            for key in first.scores
            if (key[1] in self.external or not self.is_pooled)
            and all(key in other.scores for other in others)
        ]


def with_folds_pooled(runs: Iterable[Result]) -> list[Result]:
    """Join the folds of a series that share their seeds. Any other run stays as it is.

    An incomplete cross-validation is left out if the series has a complete one.
    """
    results, by_seeds = list[Result](), defaultdict(list)
    for run in runs:
        if run.fold is None:
            results.append(run)
        else:
            by_seeds[tuple(_without_fold(run).items())].append(run)
    joined = [CrossValidation(folds[0].path, tuple(folds)) for folds in by_seeds.values()]
    return results + list([one for one in joined if not one.missing] or joined)


def _without_fold(run: Result) -> dict[str, int]:
    return {name: seed for name, seed in run.seeds.items() if name != "fold"}
