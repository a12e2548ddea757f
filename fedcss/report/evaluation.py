"""The folder that `fedcss evaluate` writes, opened for reading."""

import json
from dataclasses import dataclass
from typing import Any

from rich.table import Table

from fedcss.core.labels import ALL, BACKGROUND
from fedcss.metrics.titles import describe
from fedcss.report.result import Result
from fedcss.report.terminal import MOST_SITES, table

SUMMARY = "evaluation.json"
PRINTED = {
    "segmentation": ("dice", "image_dice", "image_iou", "hd95", "nsd"),
    "classification": ("recall", "specificity", "f1", "auroc"),
}


@dataclass(frozen=True)
class EvaluationResult(Result):
    """A model's scores on new data. It has `final`, `metrics` and `confusion`, as a run has."""

    remarks: tuple[str, ...] = ()
    """What the user was told. It may name files, so it is not stored."""

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `evaluation.json`."""
        return dict(json.loads((self.path / SUMMARY).read_bytes()))


def evaluation_table(result: EvaluationResult) -> Table:
    """The main scores of each class, their mean, and the mean at each site if there are several."""
    summary, step = result.summary, result.steps[-1]
    metrics, sites = PRINTED[summary["task"]], summary["sites"]
    places = [(name, ALL, name) for name in summary["classes"] if name != BACKGROUND]
    places += [(f"mean at {site}", site, ALL) for site in sites[:MOST_SITES] if len(sites) > 1]
    rows = []
    for title, site, label in (*places, ("mean", ALL, ALL)):
        keys = [result.headline if (label, m) == (ALL, result.per_class) else m for m in metrics]
        cells = [result.scores.get((step, site, label, key), "") for key in keys]
        if any(cell != "" for cell in cells):
            rows.append([title, *cells])
    header = ["class", *(f"{describe(m).title}, {describe(m).unit}" for m in metrics)]
    title = f"{result.name} on {summary['data']}: {summary['images']} images"
    return table(title, header, rows, text=1)
