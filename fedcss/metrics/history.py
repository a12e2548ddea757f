"""From one confusion matrix a step to the rows of `metrics.csv`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedcss.core.labels import ALL, BACKGROUND, NEW, OLD, Task
from fedcss.metrics.confusion import Confusion, Scores, dice, iou, recall
from fedcss.scenario.timeline import Step

HEADLINE: dict[Task, str] = {"segmentation": "miou", "classification": "mean_class_recall"}


class Score(NamedTuple):
    step: int
    label: str
    """A class, or `all`, `old`, `new` or a named group of classes."""
    metric: str
    value: float


def score_history(
    task: Task,
    steps: Sequence[Step],
    confusions: Sequence[Confusion],
    groups: Mapping[str, Sequence[str]] | None = None,
) -> Iterator[Score]:
    """Every score that is defined, step by step.

    The forgetting of a class is its best score at an earlier step minus its score now.
    """
    best = np.empty(0)
    for step, confusion in zip(steps, confusions, strict=False):
        lesion = np.array([name != BACKGROUND for name in step.classes])
        old = np.arange(len(lesion)) < len(step.old)
        main = iou(confusion) if task == "segmentation" else recall(confusion)
        best = np.pad(best, (0, len(main) - len(best)), constant_values=np.nan)
        forgetting, best = best - main, np.fmax(best, main)
        means = {
            (ALL, HEADLINE[task]): _mean(main),
            (OLD, HEADLINE[task]): _mean(main[old & lesion]),
            (NEW, HEADLINE[task]): _mean(main[~old & lesion]),
            (OLD, "forgetting"): _mean(forgetting[lesion]),
        }
        for name, members in (groups or {}).items():
            means[name, HEADLINE[task]] = _mean(main[np.isin(step.classes, members)])
        if task == "segmentation":
            by_class = {"iou": main, "dice": dice(confusion), "forgetting": forgetting}
            means[ALL, "miou_foreground"] = _mean(main[lesion])
        else:
            by_class = {"recall": main, "forgetting": forgetting}
            total = confusion.sum()
            means[ALL, "accuracy"] = 100 * confusion.trace() / total if total else np.nan
        scores = means | {
            (name, metric): value
            for metric, values in by_class.items()
            for name, value in zip(step.classes, values, strict=True)
        }
        for (label, metric), value in scores.items():
            if not np.isnan(value):
                yield Score(step.index, label, metric, float(value))


def _mean(scores: Scores) -> float:
    defined = scores[~np.isnan(scores)]
    return float(defined.mean()) if len(defined) else np.nan
