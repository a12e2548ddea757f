"""The report of a folder of runs: methods side by side, with intervals and paired tests."""

from collections.abc import Iterator, Sequence

from fedcss.report.batch_plots import comparison_plots
from fedcss.report.blocks import Block, Page, Section, Table, Timeline
from fedcss.report.cells import listing
from fedcss.report.comparison import Comparison, Family
from fedcss.report.comparison_tables import further_tables, main_table, paired_table, runs_table
from fedcss.report.timeline import timeline_of
from fedcss.report.traffic import Traffic

LEAD = (
    "Each row is a series: the runs that differ only in their seeds or folds, on the same data and "
    "code. ± and brackets always give a 95% interval, and each table says what it is taken over."
)


def batch_page(title: str, comparison: Comparison, problems: Sequence[str]) -> Page:
    """Lay out a section for each family of series. `problems` name the runs that are left out."""
    missing = [*problems, *comparison.unscored()]
    sections = [Section("Left out", missing)] if missing else []
    for family in comparison.families:
        run = family.example
        heading = f"{run.summary['task'].capitalize()}: {listing(sorted(run.lesions))}"
        sections.append(Section(heading, list(_blocks(family))))
    runs = sum(len(repeats.runs) for repeats in comparison.series.values())
    counts = {"runs": str(runs), "series": str(len(comparison.series))}
    return Page(title, LEAD, [*sections, _members(comparison)], counts)


def _blocks(family: Family) -> Iterator[Block]:
    yield main_table(family, family.sites)
    if tests := paired_table(family):
        yield tests
    elif len(family.series) > 1:
        yield "There are no paired tests, as no runs have the same seeds and test images."
    yield from further_tables(family)
    yield from _shared_timeline(family)
    yield from comparison_plots(family)
    yield runs_table(family)


def _shared_timeline(family: Family) -> Iterator[Timeline]:
    """Yield the picture of the arrivals, if they are the same in all runs that do not pool."""
    series = (one for one in family.series.values() if not Traffic(one.runs[0]).pooled)
    name = f"{family.name}-arrivals"
    found = [timeline_of(run, name, counts=False) for one in series for run in one.results]
    if found and found[0] and all(one == found[0] for one in found):
        yield found[0]


def _members(comparison: Comparison) -> Section:
    """Say which run is in which series, since runs of one name may have been kept apart."""
    rows = [
        [comparison.titles.get(name), name, "\n".join(run.path.name for run in repeats.runs)]
        for name, repeats in comparison.series.items()
    ]
    note = (
        "Series that share a name but differ in their settings, data or code are told apart by a "
        "mark in brackets. Each folder has a report of its own, with its method in words."
    )
    table = Table(
        "runs", "The runs of each series", ["method", "series", "runs"], rows, 3, notes=[note]
    )
    return Section("Runs", [table])
