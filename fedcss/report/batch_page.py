"""The report of a folder of runs: series side by side, with intervals and paired differences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from statistics import fmean

from fedcss.core.labels import ALL, BACKGROUND, NEW, OLD, SERVER
from fedcss.report.batch_plots import Family, comparison_plots
from fedcss.report.blocks import TITLES, Cell, Page, Plot, Section, Table, in_units
from fedcss.report.notes import (
    INTERVAL_COLUMN,
    grouping_notes,
    has_own_models,
    listing,
    with_grouping,
)
from fedcss.report.repeats import Repeats
from fedcss.report.result import Result
from fedcss.store.files import file_name

Series = Mapping[str, Sequence[Result]]

LEAD = (
    "A series is the runs that differ only in their seeds, on the same data and code. Scores are "
    "in per cent after the last step. Runs that share a split are averaged first, and ± is a 95% "
    "interval for the mean over what the table names."
)


def batch_page(title: str, series: Series, problems: Sequence[str]) -> Page:
    """Series are compared only if they have the same task, data format and classes."""
    families: dict[tuple[str, str, frozenset[str]], dict[str, Repeats]] = defaultdict(dict)
    missing = list(problems)
    for name, results in series.items():
        summary, repeats = results[0].summary, Repeats(results)
        if repeats.score(ALL, results[0].headline):
            data = results[0].scenario["data"]["format"]
            families[summary["task"], data, frozenset(summary["classes"])][name] = repeats
        else:
            missing.append(f"{name} has no test score to compare.")
    sections = [Section("Left out", missing)] if missing else []
    seen: Counter[str] = Counter()
    for (task, data, classes), family in families.items():
        name, heading = file_name(f"{task}-{data}"), f"{task.capitalize()} on {data}"
        seen[name] += 1
        if seen[name] > 1:
            name, heading = f"{name}-{seen[name]}", f"{heading}, of {listing(sorted(classes))}"
        sections.append(Section(heading, list(_comparison(name, family))))
    sections.append(_members(series))
    counts = {"runs": str(sum(map(len, series.values()))), "series": str(len(series))}
    return Page(title, LEAD, sections, counts)


def _comparison(name: str, family: Family) -> Iterator[Table | Plot | str]:
    """Series are ranked on validation: a best that was chosen on test would flatter itself."""
    headline = next(iter(family.values())).results[0].headline
    validation = {key: one.score(ALL, f"validation_{headline}") for key, one in family.items()}
    merits = {key: found.mean for key, found in validation.items() if found}
    ranked = sorted(family, key=lambda key: (-merits.get(key, -1), key))
    parts = zip(*(key.split("+") for key in family), strict=False)
    stem = "+".join(one[0] for one in takewhile(lambda one: len(set(one)) == 1 < len(one), parts))
    if stem:
        yield f"Every name begins with {stem}."
    short = {key: key.removeprefix(stem).removeprefix("+") or key for key in ranked}
    named = {with_grouping(short[key], family[key].results): family[key] for key in ranked}
    header = [
        "series",
        "runs",
        "validation",
        "test",
        INTERVAL_COLUMN,
        f"paired difference from the {'best' if merits else 'first'}",
        f"its {INTERVAL_COLUMN}",
        "classes tested, old + new",
        "old classes",
        "new classes",
        "forgetting",
        "sent by sites",
        "seconds",
    ]
    rows = [[key, *_row(repeats, family[ranked[0]])] for key, repeats in named.items()]
    notes = grouping_notes(result for repeats in family.values() for result in repeats.results)
    title = f"The {TITLES[headline]} of each series"
    yield Table(f"{name}-series", title, header, rows, notes=[*_reading(named, merits), *notes])
    yield from comparison_plots(name, named, notes)


def _reading(family: Family, merits: Mapping[str, float]) -> Iterator[str]:
    if len(family) > 1:
        order = "The best is chosen on validation" if merits else "Nothing is ranked on test"
        yield f"{order}. Runs are paired if they have the same seeds and test images."
    if own := [key for key, repeats in family.items() if has_own_models(repeats.results[0])]:
        yield f"Each site's own model is scored on that site's images in: {listing(own)}."


def _row(repeats: Repeats, best: Repeats) -> list[Cell]:
    results, headline = repeats.results, repeats.results[0].headline

    def mean(label: str, metric: str) -> float | None:
        found = repeats.score(label, metric)
        return found.mean if found else None

    test = repeats.score(ALL, headline)
    assert test
    paired: list[Cell] = ["", ""]
    if repeats is not best:
        difference = repeats.minus(best, headline)
        paired = [str(difference), difference.basis] if difference else ["no pairs", ""]
    stepped = len(results[0].steps) > 1  # In a single step all classes are new, unlike elsewhere.
    return [
        len(results),
        mean(ALL, f"validation_{headline}"),
        str(test),
        test.basis,
        *paired,
        " or ".join(sorted(set(map(_classes_tested, results)))),
        mean(OLD, headline),
        mean(NEW, headline) if stepped else None,
        mean(OLD, "forgetting"),
        in_units(round(fmean(map(_bytes_sent, results)))),
        round(fmean(one.summary["seconds"].get("total", 0) for one in results)),
    ]


def _classes_tested(result: Result) -> str:
    """How many classes stand behind the means, such as "4 + 1"."""
    last, lesions = result.steps[-1], [c for c in result.summary["classes"] if c != BACKGROUND]
    old, every = (
        sum(result.score(name, result.per_class, step) is not None for name in lesions)
        for step in (last - 1, last)
    )
    return f"{old} + {every - old}" if last else str(every)


def _bytes_sent(result: Result) -> int:
    uploads = (row for row in result.rows("messages") if row["receiver"] == SERVER)
    return sum(int(row["bytes"]) for row in uploads if row["kind"] != "evaluation")


def _members(series: Series) -> Section:
    """Says which run is in which series, since runs of one name may have been kept apart."""
    rows = [[name, "\n".join(one.path.name for one in runs)] for name, runs in series.items()]
    note = (
        "Series that share a name but differ in their settings, data or code are told apart by a "
        "mark in brackets."
    )
    table = Table("runs", "The runs of each series", ["series", "runs"], rows, text=2, notes=[note])
    return Section("Runs", [table])
