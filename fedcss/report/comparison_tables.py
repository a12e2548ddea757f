"""The tables that compare series, laid out as a paper prints them."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from fedcss.core.labels import ALL, NEW, OLD
from fedcss.report.blocks import Table
from fedcss.report.cells import Cell, Number, in_units, measured, with_best
from fedcss.report.comparison import Family
from fedcss.report.notes import SeriesNotes, external, heading, together, units_note
from fedcss.report.repeats import Repeats
from fedcss.report.result import Result
from fedcss.report.traffic import Traffic

MOST_CLASSES = 12
"""With more classes than this, only `results.csv` has their scores."""
LEVEL = 0.05


class Column(NamedTuple):
    """One score after the last step, and the headings above it."""

    heading: str
    metric: str
    label: str = ALL
    site: str = ALL
    group: str = ""


def main_table(family: Family, sites: Sequence[str], most: int | None = None) -> Table:
    """Tabulate the family's metrics, or its `most` first, at `all` or external sites."""
    run = family.example
    groups = {site: external(site) for site in sites} | {ALL: together(family.sites[1:])}
    columns = [
        Column(heading(run, metric), metric, ALL, site, groups[site] if family.sites[1:] else "")
        for site in sites
        for metric in family.metrics[:most]
    ]
    return _table(family, "series", "Test scores after the last step", columns)


def further_tables(family: Family) -> Iterator[Table]:
    """Yield the scores by class, of old and new classes, and over the sites, where there are any.

    They show means alone, to stay narrow. `results.csv` has their intervals.
    """
    run, metric = family.example, family.metrics[0]
    lesions = run.lesions
    of_class = run.per_class if metric in (run.headline, "miou_foreground", "accuracy") else metric
    by_class = [Column(name, of_class, name) for name in lesions if len(lesions) <= MOST_CLASSES]
    continual = [
        Column("old classes", run.headline, OLD, group=heading(run, run.headline)),
        Column("new classes", run.headline, NEW, group=heading(run, run.headline)),
        Column(heading(run, "forgetting"), "forgetting", OLD),
        *(Column(heading(run, one), one) for one in ("average_incremental", "backward_transfer")),
    ]
    over_sites = [
        Column(title, prefix + one, group=heading(run, one))
        for one in run.site_metrics
        for title, prefix in (("together", ""), ("worst", "worst_site_"), ("SD ↓", "site_spread_"))
        if _any_has(family, Column("", f"site_spread_{one}"))
    ]
    for name, title, columns in (
        ("classes", f"By class: {heading(run, of_class)}", by_class),
        ("forgetting", "Old and new classes", continual),
        ("sites", "The worst site, and the standard deviation over the sites", over_sites),
    ):
        if len(columns := [column for column in columns if _any_has(family, column)]) > 1:
            yield _table(family, name, title, columns, intervals=False)


def paired_table(family: Family) -> Table | None:
    """Tabulate the paired differences with their p-values, before and after Holm's correction."""
    if not family.tests:
        return None
    rows: list[list[Cell]] = []
    for first, second, site, (value, interval, p), p_holm in family.tests:
        where = [together(family.sites[1:]) if site == ALL else site] if family.sites[1:] else []
        titles = family.titles[first], family.titles[second]
        rows.append([*where, *titles, measured(value, interval), _p(p), _p(p_holm, bold=True)])
    names = ["tested at", "A", "B"] if family.sites[1:] else ["A", "B"]
    title = f"Paired differences: {heading(family.example, family.metrics[0])}"
    header, notes = [*names, "A minus B", "p", "p, corrected"], list(_on_the_tests(family))
    return Table(f"{family.name}-tests", title, header, rows, text=len(names), notes=notes)


def runs_table(family: Family) -> Table:
    """Tabulate what stands behind each series, and what one of its runs cost."""
    run, rows = family.example, list[list[Cell]]()
    for name, repeats in family.series.items():
        validation = repeats.score(ALL, f"validation_{run.headline}")
        rows.append(
            [
                family.titles[name],
                len(repeats.runs),
                validation.mean if validation else None,
                " or ".join(sorted(set(map(_classes_tested, repeats.results)))),
                in_units(round(fmean(Traffic(one).bytes_sent for one in repeats.runs))),
                round(fmean(one.summary["seconds"].get("total", 0) for one in repeats.runs)),
            ]
        )
    header = ["method", "runs", "validation"]
    header += ["classes tested, old + new", "bytes sent by sites", "seconds"]
    note = (
        f"Methods are listed by their validation score: {heading(run, run.headline)}. Bytes and "
        "seconds are those of one run."
    )
    title = "What stands behind each method"
    return Table(f"{family.name}-runs", title, header, rows, notes=[note])


def _table(
    family: Family, name: str, title: str, columns: Sequence[Column], *, intervals: bool = True
) -> Table:
    run, series = family.example, family.series.values()
    said = SeriesNotes(family.series, family.titles)
    competing = [not Traffic(repeats.runs[0]).pooled for repeats in series]
    cells = [
        with_best(
            [_cell(repeats, column, intervals=intervals) for repeats in series],
            competing,
            lowest=not run.describe(column.metric).higher_is_better,
        )
        for column in columns
    ]
    notes = [units_note(run, [column.metric for column in columns])]
    if any(cell and cell.best for column in cells for cell in column):
        apart = "" if all(competing) else "; joint training does not compete"
        notes.append(f"The best is in bold{apart}.")
    if any(cell is None for column in cells for cell in column):
        notes.append("A dash marks a score that the runs lack.")
    if any(c and c.interval and c.interval.over == run.unit for one in cells for c in one):
        notes.insert(0, f"Intervals over {run.unit} alone leave out the luck of training.")
    rows = list(zip(said.marked_titles().values(), *cells, strict=True))
    header = ["method", *(column.heading for column in columns)]
    groups = ["", *(column.group for column in columns)]
    notes += said.sentences()
    return Table(
        f"{family.name}-{name}", title, header, rows, notes=notes, groups=groups * any(groups)
    )


def _cell(repeats: Repeats, column: Column, *, intervals: bool = False) -> Number | None:
    """In a single step all classes are new, unlike elsewhere, so that has no such scores."""
    of_steps = column.label == NEW or column.metric == "average_incremental"
    if of_steps and len(repeats.runs[0].steps) == 1:
        return None
    if not (found := repeats.score(column.label, column.metric, site=column.site)):
        return None
    return measured(found.mean, found.interval if intervals else None)


def _any_has(family: Family, column: Column) -> bool:
    return any(_cell(repeats, column) for repeats in family.series.values())


def _p(p: float | None, *, bold: bool = False) -> Number | None:
    if p is None:
        return None
    return Number(p, f"{p:.3f}" if p >= 0.001 else "<0.001", best=bold and p < LEVEL)


def _on_the_tests(family: Family) -> Iterator[str]:
    """Say what the tests can show, given what they are taken over."""
    if count := family.comparisons():
        yield (
            "p is from a two-sided paired t-test. Holm's method corrects it, but not the interval, "
            f"for {count} comparison{'s' * (count > 1)}; bold is below {LEVEL}."
        )
    bases = {one.difference.interval.over for one in family.tests if one.difference.interval}
    if any(word in basis for basis in bases for word in ("folds", "splits")):
        yield (
            "Folds and splits share training images, which the test allows for (Nadeau and "
            "Bengio). Their differences are averaged, not pooled."
        )
    unit = family.example.unit
    if any(" on one " in basis and unit not in basis for basis in bases):
        yield "Repeats on one test set say nothing of other patients."
    if unit in bases:
        yield f"A test over {unit} alone holds for these very models; other seeds may differ."
    if len(family.tests) < len(family.pairs) * len(family.sites):
        yield "A pair is missing if its runs do not have the same seeds and test images."
    if any(one.p_holm is None for one in family.tests):
        yield "A dash: the runs show no variation to test against. More folds or seeds would."


def _classes_tested(result: Result) -> str:
    """Say how many classes stand behind the means, such as "4 + 1"."""
    last = result.steps[-1]
    old, every = (
        sum(result.score(name, result.per_class, step) is not None for name in result.lesions)
        for step in (last - 1, last)
    )
    return f"{old} + {every - old}" if last else str(every)
