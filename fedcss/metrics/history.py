"""From one site's sums, or those of several sites together, to their scores step by step."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedcss.core.labels import ALL, BACKGROUND, NEW, OLD, Task
from fedcss.metrics.confusion import Scores, dice, iou, recall, specificity
from fedcss.metrics.intervals import Floats, Uncertainty, ratios
from fedcss.metrics.ranking import ranking_scores
from fedcss.metrics.sums import CONFUSION, PERCENTAGE, QUANTITY, RANKING, Sums
from fedcss.scenario.timeline import Step

HEADLINE: dict[Task, str] = {"segmentation": "miou", "classification": "mean_class_recall"}
MAIN: dict[Task, str] = {"segmentation": "iou", "classification": "recall"}
"""The score of a class that the headline is a mean of."""

Groups = Mapping[str, Sequence[str]]
"""Named sets of classes, as in `evaluation.groups`."""


class Score(NamedTuple):
    """A row of `metrics.csv`."""

    step: int
    site: str
    label: str
    """A class, or `all`, `old`, `new` or a named group of classes."""
    metric: str
    value: float
    low: float | None = None
    """The lower end of the 95% interval by patient, or None if there is no interval."""
    high: float | None = None
    """The upper end of the 95% interval by patient, or None if there is no interval."""


def score_step(task: Task, step: Step, site: str, sums: Sums, groups: Groups) -> Iterator[Score]:
    """Yield every score of one model that the sums define, with its interval where it has one."""
    lesion = np.array([name != BACKGROUND for name in step.classes])
    old = np.arange(len(lesion)) < len(step.old)
    sets = {ALL: lesion, OLD: old & lesion, NEW: ~old & lesion}
    sets |= {name: np.isin(step.classes, members) for name, members in groups.items()}

    def row(label: str, metric: str, value: float, bounds: Floats | None) -> Score:
        ends = [] if bounds is None else [round(b, 2) for b in bounds.tolist() if not math.isnan(b)]
        return Score(step.index, site, label, metric, float(value), *ends)

    for metric, values in _by_class(task, sums).items():
        means = {(label, metric): members for label, members in sets.items()}
        if metric == MAIN[task]:
            means = {(label, HEADLINE[task]): members for label, members in sets.items()}
            if task == "segmentation":
                means |= {(ALL, "miou"): np.ones_like(lesion), (ALL, "miou_foreground"): lesion}
        defined = ~np.isnan(values)
        uncertainty = Uncertainty(sums[key]) if (key := PERCENTAGE + metric) in sums else None
        for (label, name), members in means.items():
            if (members := members & defined).any():
                bounds = uncertainty.of_mean(members) if uncertainty else None
                yield row(label, name, values[members].mean(), bounds)
        for at in np.flatnonzero(defined):
            bounds = uncertainty.of_classes[at] if uncertainty else None
            yield row(step.classes[at], metric, values[at], bounds)
    if task == "classification" and (total := sums[CONFUSION].sum()):
        terms = sums.get(PERCENTAGE + "accuracy")
        bounds = None if terms is None else Uncertainty(terms).of_classes[0]
        yield row(ALL, "accuracy", 100 * sums[CONFUSION].trace() / total, bounds)


def over_time(task: Task, steps: Sequence[Step], scores: Iterable[Score]) -> Iterator[Score]:
    """Yield what follows from the IoU or recall at several steps, given scores in step order.

    `forgetting` is the best earlier score less the present one. `backward_transfer` is the present
    score less that on arrival. `average_incremental` is the mean of the scores so far.
    """
    arrival = {name: step.index for step in steps for name in step.new}
    histories: dict[tuple[str, str], list[float]] = defaultdict(list)
    forgotten: dict[tuple[int, str], list[float]] = defaultdict(list)
    transferred: dict[tuple[int, str], dict[int, list[float]]] = defaultdict(dict)
    for step, site, label, metric, value, *_ in scores:
        if metric not in (MAIN[task], HEADLINE[task]):
            continue
        earlier = histories[site, label]
        if earlier and label in arrival:
            yield Score(step, site, label, "forgetting", max(earlier) - value)
            yield Score(step, site, label, "backward_transfer", value - earlier[0])
            if label != BACKGROUND:
                forgotten[step, site].append(max(earlier) - value)
                transferred[step, site].setdefault(arrival[label], []).append(value - earlier[0])
        earlier.append(value)
        yield Score(step, site, label, "average_incremental", _mean(earlier))
    for (step, site), drops in forgotten.items():
        yield Score(step, site, OLD, "forgetting", float(np.mean(drops)))
        transfer = _mean([_mean(of_a_step) for of_a_step in transferred[step, site].values()])
        yield from (Score(step, site, label, "backward_transfer", transfer) for label in (ALL, OLD))


def _by_class(task: Task, sums: Sums) -> dict[str, Scores]:
    """Each metric for every class, with NaN for a class that has no score."""
    confusion = sums[CONFUSION]
    if task == "segmentation":
        found = {"iou": iou(confusion), "dice": dice(confusion)}
    else:
        found = {"recall": recall(confusion), "specificity": specificity(confusion)}
        found["f1"] = dice(confusion)
    if RANKING in sums:
        found |= ranking_scores(sums[RANKING], len(confusion))
    for name in sorted(sums):
        metric = name.removeprefix(PERCENTAGE).removeprefix(QUANTITY)
        if metric not in (name, "accuracy", *found):
            found[metric] = ratios(sums[name])
    return found


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)
