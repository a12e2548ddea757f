"""A paired test by patient, of two methods that were scored on the same images."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedcss.core.labels import ALL, BACKGROUND
from fedcss.metrics.intervals import FEWEST_GROUPS, Floats
from fedcss.metrics.tallies import COUNTS

Row = Mapping[str, str]
"""A row of a site's private table of single images."""


class Difference(NamedTuple):
    """One method's score less another's."""

    value: float
    low: float
    """The lower end of the 95% interval by patient."""
    high: float
    """The upper end of the 95% interval by patient."""
    p: float
    """The two-sided p-value of no difference, not corrected for other comparisons."""
    groups: int
    """The number of patients, or other groups, that both were tested on."""


def compare(
    these: Sequence[Sequence[Row]], those: Sequence[Sequence[Row]], metric: str
) -> Difference | None:
    """Test the difference in a metric of the class `all`, by the jackknife over groups.

    Each side has the rows of one or more repeats, whose scores are averaged. The result is None if
    the rows do not give the metric, or if there are too few groups.
    """
    from scipy.special import stdtr, stdtrit

    groups = {name: at for at, name in enumerate(sorted({row["group"] for row in these[0]}))}
    if (count := len(groups)) < 2 * FEWEST_GROUPS:
        return None
    first, second = (
        np.mean([_leaving_out(rows, metric, groups) for rows in side], 0) for side in (these, those)
    )
    differences = first - second
    if np.isnan(value := float(differences[-1])):
        return None
    error = float(np.sqrt((count - 1) * differences[:-1].var()))
    reach = error * float(stdtrit(count - 1, 0.975))
    p = 2 * stdtr(count - 1, -abs(value) / error) if error > 1e-9 else abs(value) < 1e-9
    return Difference(value, value - reach, value + reach, float(p), count)


def _leaving_out(rows: Iterable[Row], metric: str, groups: Mapping[str, int]) -> Floats:
    """The mean over classes without each group in turn, and lastly with all of them."""
    by_class: dict[str, Floats] = {}
    for row in rows:
        if terms := _terms(row, metric):
            if (label := ALL if metric == "accuracy" else row["class"]) not in by_class:
                by_class[label] = np.zeros((len(groups) + 1, 3))
            by_class[label][groups[row["group"]]] += terms
    scores = []
    for table in by_class.values():
        numerators, denominators, shown = (table.sum(0) - table).T
        if shown[-1]:  # A class keeps its score when its only group is left out.
            whole = np.full(len(table), numerators[-1] / denominators[-1])
            scores.append(np.divide(numerators, denominators, out=whole, where=shown > 0))
    return np.mean(scores, 0) if scores else np.full(len(groups) + 1, np.nan)


def _terms(row: Row, metric: str) -> tuple[float, float, bool] | None:
    """What an image adds to a class's numerator and denominator, and whether the class needs it."""
    if metric in ("mean_class_recall", "accuracy") and "predicted" in row:
        return 100 * (row["class"] == row["predicted"]), 1, True
    if metric in ("miou", "miou_foreground") and COUNTS[0] in row:
        hits, true, found = (float(row[column]) for column in COUNTS)
        counted = metric == "miou" or row["class"] != BACKGROUND
        return (100 * hits, true + found - hits, true > 0) if counted else None
    return (float(row[metric]), 1, True) if row.get(metric) else None
