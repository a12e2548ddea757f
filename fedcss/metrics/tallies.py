"""From a model's answers for single images to the sums that may leave a site.

A tally keeps a few numbers for each image and class, and none of the pixels.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import reduce
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from fedcss.core.errors import InputError
from fedcss.core.labels import IGNORE
from fedcss.metrics.base import PER_CENT, ClassificationMetric, Masks, Metric, SegmentationMetric
from fedcss.metrics.confusion import confusion_matrix
from fedcss.metrics.enlarging import enlarged_labels
from fedcss.metrics.intervals import Floats, group_sums
from fedcss.metrics.ranking import histogram, merged
from fedcss.metrics.sums import CONFUSION, PERCENTAGE, QUANTITY, RANKING, Sums, add

FALSE_ALARM_RATE = "false_alarm_rate"
NAMES = ("image", "group", "class", "predicted")
"""The columns of a private table that hold text."""
COUNTS = ("hit_pixels", "true_pixels", "predicted_pixels")
"""The columns of a private table that count a class's pixels in one image, at the model's size."""
GROUPS_AT_ONCE = 4096
Labels = NDArray[np.integer]


class Tally(ABC):
    """The scores of some images, which are added in the order in which their groups are given."""

    def __init__(
        self, classes: Sequence[str], metrics: Sequence[Metric], groups: Sequence[str]
    ) -> None:
        self.classes, self.metrics, self.done = classes, metrics, 0
        names, self.group_of = np.unique(np.array(groups, str), return_inverse=True)
        self.groups = len(names)
        self.confusion = np.zeros((len(classes), len(classes) + 1), np.int64)

    @abstractmethod
    def sums(self) -> Sums:
        """Return what the site sends, once every image has been added."""

    @abstractmethod
    def rows(self) -> Iterator[tuple[int, Sequence[object]]]:
        """Yield the position of an image with each of its rows, for the site's private table."""

    @property
    @abstractmethod
    def header(self) -> list[str]:
        """The names of the columns of `rows`."""


class SegmentationTally(Tally):
    """It counts pixels at the model's size, and scores each image at its own."""

    def __init__(
        self, classes: Sequence[str], metrics: Sequence[Metric], groups: Sequence[str]
    ) -> None:
        super().__init__(classes, metrics, groups)
        self.pixels = np.zeros((3, len(groups), len(classes)))
        self.values = np.full((len(metrics) + 1, len(groups), len(classes)), np.nan)

    def add(
        self, scores: NDArray[np.floating], predicted: Labels, truth: Labels, own_truth: Labels
    ) -> None:
        """Score one image. `own_truth` has the image's size, and the others have the model's."""
        confusion = confusion_matrix(truth, predicted, len(self.classes))
        self.confusion += confusion
        self.pixels[:, self.done] = confusion.diagonal(), confusion.sum(1), confusion.sum(0)[:-1]
        found = enlarged_labels(scores, *own_truth.shape)
        found[own_truth == IGNORE] = 0
        for label in range(1, len(self.classes)):
            masks, values = Masks(own_truth == label, found == label), self.values[:, self.done]
            if not masks.truth.any():
                values[-1, label] = 100 * masks.predicted.any()
                continue
            for at, metric in enumerate(self.metrics):
                assert isinstance(metric, SegmentationMetric)
                values[at, label] = _checked(metric, metric.score(masks))
        self.done += 1

    def sums(self) -> Sums:
        hits, true, found = map(self._by_group, self.pixels)
        sums: Sums = {
            CONFUSION: self.confusion,
            PERCENTAGE + "iou": group_sums(100 * hits, true + found - hits, true > 0),
            PERCENTAGE + "dice": group_sums(200 * hits, true + found, true > 0),
        }
        names = [*map(_name, self.metrics), PERCENTAGE + FALSE_ALARM_RATE]
        for name, values in zip(names, self.values, strict=True):
            images = self._by_group(~np.isnan(values))
            sums[name] = group_sums(self._by_group(np.nan_to_num(values)), images, images > 0)
        return sums

    @property
    def header(self) -> list[str]:
        return ["class", *COUNTS, *(metric.key for metric in self.metrics), FALSE_ALARM_RATE]

    def rows(self) -> Iterator[tuple[int, Sequence[object]]]:
        for at in range(self.done):
            for label, name in enumerate(self.classes):
                values = ("" if math.isnan(v) else v for v in self.values[:, at, label].tolist())
                yield at, [name, *map(int, self.pixels[:, at, label]), *values]

    def _by_group(self, values: NDArray[np.float64 | np.bool_]) -> Floats:
        totals = np.zeros((self.groups, len(self.classes)))
        np.add.at(totals, self.group_of, values)
        return totals


class ClassificationTally(Tally):
    """It keeps each image's answer, and only a histogram of the scores."""

    def __init__(
        self, classes: Sequence[str], metrics: Sequence[Metric], groups: Sequence[str]
    ) -> None:
        super().__init__(classes, metrics, groups)
        self.truth, self.predicted = np.zeros((2, len(groups)), np.int64)
        self.values = np.zeros((len(metrics), len(groups)))
        self.ranking = np.zeros((0, 3), np.int32)

    def add(self, scores: NDArray[np.floating], predicted: Labels, truth: Labels) -> None:
        """Score a few images, given their (images, classes) scores."""
        these = slice(self.done, self.done + len(truth))
        self.truth[these], self.predicted[these], self.done = truth, predicted, these.stop
        self.confusion += confusion_matrix(truth, predicted, len(self.classes))
        self.ranking = merged([self.ranking, histogram(scores, truth)])
        for metric, values in zip(self.metrics, self.values, strict=True):
            assert isinstance(metric, ClassificationMetric)
            images = zip(scores.astype(np.float64), truth.tolist(), strict=True)
            values[these] = [_checked(metric, metric.score(*image)) for image in images]

    def sums(self) -> Sums:
        blocks = range(0, self.groups or 1, GROUPS_AT_ONCE)
        totals = reduce(add, map(self._sums_from, blocks))
        return {CONFUSION: self.confusion, RANKING: self.ranking, **totals}

    @property
    def header(self) -> list[str]:
        return ["class", "predicted", *(metric.key for metric in self.metrics)]

    def rows(self) -> Iterator[tuple[int, Sequence[object]]]:
        names = [*self.classes, ""]
        for at, values in enumerate(self.values.T.tolist()):
            yield at, [names[self.truth[at]], names[self.predicted[at]], *values]

    def _sums_from(self, first: int) -> Sums:
        """Sum a block of groups, so that no table has a row for every group."""
        count = min(GROUPS_AT_ONCE, self.groups - first)
        inside = (first <= self.group_of) & (self.group_of < first + count)

        def by_group(labels: Labels, values: NDArray[np.float64 | np.bool_]) -> Floats:
            totals = np.zeros((count, len(self.classes)))
            np.add.at(totals, (self.group_of[inside] - first, labels[inside]), values[inside])
            return totals

        true = by_group(self.truth, inside)
        hits = by_group(self.truth, self.truth == self.predicted)
        found = by_group(self.predicted.clip(0), self.predicted >= 0)
        images = true.sum(1, keepdims=True)
        others = images - true
        percentages = {
            "recall": group_sums(100 * hits, true, true > 0),
            "f1": group_sums(200 * hits, true + found, true > 0),
            "specificity": group_sums(100 * (others - found + hits), others, others > 0),
            "accuracy": group_sums(100 * hits.sum(1, keepdims=True), images, images > 0),
        }
        sums = {PERCENTAGE + name: array for name, array in percentages.items()}
        for metric, values in zip(self.metrics, self.values, strict=True):
            sums[_name(metric)] = group_sums(by_group(self.truth, values), true, true > 0)
        return sums


def _name(metric: Metric) -> str:
    return (PERCENTAGE if metric.unit == PER_CENT else QUANTITY) + metric.key


def _checked(metric: Metric, value: object) -> float:
    """Refuse what a user's metric returns if no mean or interval could be made of it."""
    if not (isinstance(value, Real | np.bool_) and math.isfinite(value)):
        cause = "it must return one finite number for every image"
    elif metric.unit == PER_CENT and not -1e-6 <= float(value) <= 100 + 1e-6:
        cause = 'a score in per cent lies between 0 and 100; give any other a `unit`, such as ""'
    else:
        return float(value)
    raise InputError(f"evaluation.metrics: {metric.key} has returned {value!r:.40}, but {cause}")
