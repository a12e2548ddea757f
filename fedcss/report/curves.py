"""A run's scores, over all sites, as the curves that both kinds of page plot."""

from collections import defaultdict
from statistics import fmean

from fedcss.core.labels import ALL
from fedcss.report.result import Result

Curves = defaultdict[str, dict[int, float]]
"""The main score of `all`, and of each class."""


def by_step(result: Result) -> Curves:
    curves: Curves = defaultdict(dict)
    for (step, site, label, metric), value in result.scores.items():
        if site == ALL and metric in (result.headline, result.per_class):
            curves[label][step] = value
    return curves


def by_round(result: Result) -> Curves:
    """On the validation images, by the rounds since the run began."""
    rows = [row for row in result.rows("rounds") if row["site"] == ALL]
    messages = result.rows("messages") if rows else []
    lengths = {int(row["step"]): int(row["round"]) + 1 for row in messages}
    main = {f"validation_{metric}" for metric in (result.headline, result.per_class)}
    curves: Curves = defaultdict(dict)
    for row in (row for row in rows if row["metric"] in main):
        earlier = sum(rounds for step, rounds in lengths.items() if step < int(row["step"]))
        curves[row["class"]][earlier + int(row["round"]) + 1] = float(row["value"])
    return curves


def by_severity(result: Result) -> dict[int, float]:
    """The headline score, as a mean over the corruptions."""
    values = defaultdict(list)
    for row in (row for row in result.rows("robustness") if row["metric"] == result.headline):
        values[int(row["severity"])].append(float(row["value"]))
    return {severity: fmean(values[severity]) for severity in sorted(values)}
