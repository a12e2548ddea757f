"""A run's tables without the cells of a site and class that few patients stand behind."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from fedcss.core.labels import ALL, BACKGROUND
from fedcss.experiment.finished.stored import StoredRun
from fedcss.report.result import Result

Cell = tuple[str, str, str]
"""A part, a site and a class."""
Rows = tuple[Sequence[str], list[Sequence[object]]]


def suppressed_tables(run: StoredRun) -> dict[str, Rows]:
    """Confusion gains rows for the site `all`, since the rest no longer add up to it."""
    result, shown = (
        Result(run.folder.path),
        shown_cells(_groups(run), run.scenario.privacy.min_count),
    )
    confusion, classes = result.rows("confusion"), run.summary["classes"]
    partial = {
        (r["part"], r["site"]) for r in confusion if (r["part"], r["site"], r["class"]) not in shown
    }

    def keeps_score(row: dict[str, str]) -> bool:
        """A site's mean would give away the one class that is missing from it."""
        part = "validation" if row["metric"].startswith("validation_") else "test"
        if row["site"] == ALL or (part, row["site"]) not in partial:
            return True
        return row["class"] in classes and (part, row["site"], row["class"]) in shown

    totals: dict[tuple[str, ...], int] = defaultdict(int)
    for row in confusion:
        totals[row["step"], ALL, row["part"], row["class"], row["predicted"]] += int(row["count"])
    cells = [row for row in confusion if (row["part"], row["site"], row["class"]) in shown]
    arrivals = [
        row
        if ("train", row["site"], row["class"]) in shown
        and int(row["images"] or 0) >= run.scenario.privacy.min_count
        else row | {"images": ""}
        for row in result.rows("arrivals")
    ]
    return {
        "metrics": (
            ("step", "site", "class", "metric", "value"),
            _values(filter(keeps_score, result.rows("metrics"))),
        ),
        "confusion": (
            ("step", "site", "part", "class", "predicted", "count"),
            _values(cells) + [(*key, n) for key, n in totals.items()],
        ),
        "arrivals": (("step", "site", "class", "images"), _values(arrivals)),
    }


def shown_cells(groups: dict[Cell, int], min_count: int) -> set[Cell]:
    """Where a class's hidden cells are few patients even together, the next smallest goes too.

    Otherwise subtracting the other sites from the total would show them.
    """
    shown = set()
    for part, label in {(part, label) for part, _, label in groups}:
        hidden = 0
        for count, cell in sorted(
            (n, c) for c, n in groups.items() if (c[0], c[2]) == (part, label)
        ):
            if count < min_count or 0 < hidden < min_count:
                hidden += count
            else:
                shown.add(cell)
    return shown


def _groups(run: StoredRun) -> dict[Cell, int]:
    """From the sites' own lists. A real server has none, and so shows no site's cells."""
    members = defaultdict(set)
    for path in run.folder.private.glob("sites/*/brief.json"):
        holdings = json.loads(path.read_bytes())["holdings"]
        for part, items in holdings["items"].items():
            for item in items:
                for label in (*item["classes"], BACKGROUND):
                    members[part, holdings["site"], label].add(item["group"])
    return {cell: len(groups) for cell, groups in members.items()}


def _values(rows: Iterable[dict[str, str]]) -> list[Sequence[object]]:
    """Numbers become numbers again, or a negative one would be written as text."""
    return [[float(cell) if key == "value" else cell for key, cell in row.items()] for row in rows]
