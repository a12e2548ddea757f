"""Which of the runs in a folder are repeats of one another.

Scenarios are compared as the plain YAML that the runs stored. None is validated, and no plug-in is
run, so a run stays in its series whatever has become of its code or its data.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from fedcss.core.errors import InputError
from fedcss.core.seeds import digest
from fedcss.experiment.planning.drafts import series_name
from fedcss.report.result import Result, seed_keys
from fedcss.scenario.options import Options
from fedcss.store.run_folder import UNSCORED, RunFolder

WITHOUT_EFFECT = {
    ("name",),
    ("description",),
    ("resources",),
    ("order_seed",),
    ("sites", "order_seed"),
}


@dataclass(frozen=True)
class _Run:
    result: Result

    @cached_property
    def settings(self) -> Any:
        """Its scenario, without the seeds and whatever else repeats may differ in."""
        scenario = self.result.scenario
        return _without(scenario, {*WITHOUT_EFFECT, *seed_keys(scenario).values()})

    @cached_property
    def split(self) -> dict[str, int]:
        """The seeds that its `data_digest` depends on."""
        return {k: seed for k, seed in self.result.seeds.items() if k not in ("training", "order")}

    def repeats(self, other: "_Run") -> bool | None:
        """Whether it has the same settings, data and code. None if the digests cannot tell."""
        if not _alike(self.settings, other.settings):
            return False
        ours, theirs = self.result.identity, other.result.identity
        known = [bool(one.get("series_digest")) for one in (ours, theirs)]
        if all(known):
            return bool(ours["series_digest"] == theirs["series_digest"])
        if self.split == other.split and ours.get("data_digest") and theirs.get("data_digest"):
            return bool(ours["data_digest"] == theirs["data_digest"])
        if not any(known) and set(_paths(self.settings)) == set(_paths(other.settings)):
            return True  # A run of format 1 has no digest that outlasts a change of split.
        return None

    def is_copy_of(self, other: "_Run") -> bool:
        """Whether it is the other's folder, copied or exported."""
        return self.result.seeds == other.result.seeds and self.result.name == other.result.name

    def belongs_with(self, runs: Iterable["_Run"]) -> bool:
        answers = {self.repeats(other) for other in runs}
        return True in answers and False not in answers


def complete_runs(paths: Iterable[Path]) -> tuple[list[Result], list[str]]:
    """The complete runs among some paths, and a message for each that cannot be read."""
    results, problems = [], []
    for path in paths:
        try:
            summary = RunFolder(path).read_summary()
            if summary and summary.get("status") not in ("incomplete", "failed", UNSCORED):
                results.append(Result(path).checked())
            elif not summary and RunFolder(path).table("metrics").is_file():
                raise InputError(f"{path}: has no summary.json")
        except (InputError, OSError) as error:
            problems.append(f"{path.name} is left out of the results: {error}")
    return results, problems


def into_series(results: Iterable[Result]) -> dict[str, list[Result]]:
    """Runs are together if they differ only in seeds or folds, and had the same data and code."""
    by_name: dict[str, list[list[_Run]]] = defaultdict(list)
    for run in map(_Run, results):
        variants = by_name[series_name(run.result.name)]
        if not (repeats := next(filter(run.belongs_with, variants), None)):
            variants.append([run])
        elif not any(map(run.is_copy_of, repeats)):
            repeats.append(run)
    series = {}
    for name, variants in by_name.items():
        for runs in variants:
            mark = digest(runs[0].result.path.name)[:6]  # Under DP, no digest of data is public.
            series[name if len(variants) == 1 else f"{name} ({mark})"] = [r.result for r in runs]
    return series


def _without(value: Any, keys: set[tuple[str, ...]], at: tuple[str, ...] = ()) -> Any:
    if not isinstance(value, dict):
        return value
    return {k: _without(v, keys, (*at, k)) for k, v in value.items() if (*at, k) not in keys}


def _alike(first: Any, second: Any) -> bool:
    """Paths may differ, since digests say what was in the files.

    A key may be missing from one scenario if the other has its default: a later version added it.
    """
    if first == second:
        return True
    if isinstance(first, dict) and isinstance(second, dict):
        added = {key: (first | second)[key] for key in first.keys() ^ second.keys()}
        return all(_alike(first[key], second[key]) for key in first.keys() & second.keys()) and all(
            any(_alike(value, default) for default in _defaults().get(key, ()))
            for key, value in added.items()
        )
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_alike, first, second))
    return _is_path(first) and _is_path(second)


def _is_path(value: Any) -> bool:
    """A stored scenario gives every path in full."""
    return isinstance(value, str) and Path(value).is_absolute()


def _paths(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for item in value.values():
            yield from _paths(item)
    elif _is_path(value):
        yield value


@cache
def _defaults() -> dict[str, list[Any]]:
    """By the name of a key, the defaults that it has anywhere in the schema."""
    defaults, waiting = defaultdict(list), [Options]
    while waiting:
        options = waiting.pop()
        waiting += options.__subclasses__()
        for key, field in options.model_fields.items():
            if not field.is_required():
                default = field.get_default(call_default_factory=True)
                defaults[key].append(to_jsonable_python(default, serialize_unknown=True))
    return defaults
