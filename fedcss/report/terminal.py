"""What the commands print. A user's text is never read as markup."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from fedcss.core.labels import ALL, BACKGROUND
from fedcss.data.source import PARTS, Part
from fedcss.engine.plan import Plan
from fedcss.report import blocks
from fedcss.report.audit_page import copying_table, exposures_text, tests_table
from fedcss.report.cells import Number, listing
from fedcss.report.comparison import Comparison, Family
from fedcss.report.comparison_tables import main_table, paired_table, runs_table
from fedcss.report.notes import external
from fedcss.report.result import Result
from fedcss.report.score_sections import main_scores, scores_by_step

MOST_DETAILED = 4
"""In a larger batch, runs are not shown one by one."""
MOST_TESTS = 12
MOST_SITES = 12
NOTE_WIDTH = 72


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], text: int) -> Table:
    """The first `text` columns are set left and the others right."""
    result = Table(title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD)
    result.min_width = min(len(title), 78)
    for at, name in enumerate(header):
        result.add_column(Text(name), justify="left" if at < text else "right", overflow="fold")
    for row in rows:
        result.add_row(
            *(Text(f"{cell:.1f}" if isinstance(cell, float) else str(cell)) for cell in row)
        )
    return result


def timeline_table(plan: Plan) -> Table:
    """For each site and step, the classes that arrive and with how many training images."""

    def happening(name: str, index: int) -> str:
        if not plan.sites[name].present(index):
            return "-"
        view = plan.arriving(name, plan.steps[index])
        counts = (f"{c} {sum(c in one.classes for one in view.examples)}" for c in view.labelled)
        return "\n".join(counts) or "(idle)"

    steps = range(len(plan.steps))
    rows = ([name, *(happening(name, index) for index in steps)] for name in _first_sites(plan))
    header = ["site", *(f"step {index}" for index in steps)]
    return table(f"{plan.scenario.name}: arrivals{_cut(plan)}", header, rows, text=len(header))


def counts_table(plan: Plan) -> Table:
    """The training images that each site holds of each class, and those that are held out."""
    classes = [name for name in plan.steps[-1].classes if name != BACKGROUND]

    client_data = {**plan.client_data, **plan.scored_only}

    def row(title: str, sites: Iterable[str], part: Part) -> list[object]:
        items = [item for site in sites for item in client_data[site].items[part]]
        counts = Counter(name for item in items for name in item.classes)
        return [title, *(counts[name] for name in classes), len(items)]

    rows = [row(site, [site], "train") for site in _first_sites(plan)]
    rows += [row(f"all: {part}", plan.sites, part) for part in PARTS]
    rows += [row(f"{site}: external", [site], "test") for site in plan.external]
    printed = table("Images by class", ["site", *classes, "images"], rows, text=1)
    printed.rows[len(_first_sites(plan)) - 1].end_section = True
    return printed


def notes(plan: Plan) -> Iterator[str]:
    """How the data were read, and what a run will leave out."""
    yield from plan.remarks
    tested = {
        c for held in plan.client_data.values() for item in held.items["test"] for c in item.classes
    }
    if untested := [c for c in plan.steps[-1].classes if c not in {BACKGROUND, *tested}]:
        yield f"classes with no test image, which no score covers: {', '.join(untested)}"
    if plan.unheld:
        yield f"images that belong to no site, and are not used: {plan.unheld}"
    if cases := [f"{label} at {site} (step {step})" for step, site, label in plan.withheld()]:
        limit = plan.scenario.privacy.min_count
        yield f"withheld, with fewer than {limit} groups: {listing(cases)}"


def printable(block: blocks.Table, title: str = "") -> Table:
    """Turn a table of the reports into one for the terminal, with its notes."""
    printed = table(title or block.title, block.header, [], block.text)
    for row in block.rows:
        best = (isinstance(cell, Number) and cell.best for cell in row)
        styles = ("bold" if is_best else "" for is_best in best)
        printed.add_row(*map(Text, map(block.spell, row), styles))
    for column in printed.columns[block.text :]:  # Only headings and names may wrap.
        column.width = max(map(len, (*map(str, column.cells), *str(column.header).split())))
    if block.caption:
        printed.caption, printed.caption_justify = Text(block.caption + "\n"), "left"
        printed.min_width = NOTE_WIDTH
    return printed


def scores_table(result: Result, name: str = "") -> Table:
    """Tabulate the scores of a run or a pooled cross-validation, by class and step."""
    printed = printable(scores_by_step(result), f"{name or result.name}: test, %")
    printed.rows[len(result.summary["classes"]) - 1].end_section = True
    printed.rows[-1].style = "bold"
    return printed


def results_output(comparison: Comparison) -> Iterator[Table | Text]:
    """Yield what `fedcss run` prints: each result if they are few, and then the comparison."""
    results = [(name, one) for name, some in comparison.series.items() for one in some.results]
    for name, result in results if len(results) <= MOST_DETAILED else ():
        alone = len(comparison.series[name].results) == 1
        yield scores_table(result, name if alone and len(result.runs) > 1 else "")
    if len(results) == 1:
        yield printable(main_scores(results[0][1]))
        return
    yield from map(Text, comparison.unscored())
    for family in comparison.families:
        yield from _family_output(family)


def _family_output(family: Family) -> Iterator[Table | Text]:
    """Each site has a table of its own, with two metrics, so that it fits a narrow terminal."""
    block = main_table(family, [ALL], most=2)
    details = zip(block.rows, runs_table(family).rows, strict=True)
    rows = [[row[0], *more[1:3], *row[1:]] for row, more in details]
    header = [block.header[0], "runs", "validation", *block.header[1:]]
    yield printable(replace(block, header=header, rows=rows, groups=()))
    for site in family.sites[1:]:
        yield printable(replace(main_table(family, [site], 2), notes=()), f"At {external(site)}")
    if len(family.tests) > MOST_TESTS:
        yield Text(f"The report has {len(family.tests)} paired tests.")
    elif tests := paired_table(family):
        rows = [[*row[:-2], row[-1]] for row in tests.rows]
        yield printable(replace(tests, header=[*tests.header[:-2], tests.header[-1]], rows=rows))


def audit_output(audit: Mapping[str, Any]) -> Iterator[Table | Text]:
    """The tables of the report, without their counts and their lowest rate."""
    for found in audit["audits"]:
        full = tests_table(found)
        rows = [[row[0], *row[3:6]] for row in full.rows]
        yield printable(replace(full, header=["test", *full.header[3:6]], rows=rows))
        yield from [Text(exposures_text(found) + "\n")] if "exposures" in found else []
    if audit["copying"]:
        yield printable(copying_table(audit["copying"]))
    yield from map(Text, audit["remarks"])


def _first_sites(plan: Plan) -> list[str]:
    return list(plan.sites)[:MOST_SITES]


def _cut(plan: Plan) -> str:
    count = len(plan.sites)
    return f" at the first {MOST_SITES} of {count} sites" if count > MOST_SITES else ""
