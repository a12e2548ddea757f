"""The base classes of a metric that is computed on each image. See docs/plugins/metrics.md."""

import re
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from fedcss.core.labels import Task
from fedcss.metrics.surfaces import Distances, outline_distances
from fedcss.scenario.settings import Named

PER_CENT = "%"


@dataclass(frozen=True)
class Masks:
    """One class in one image, at the image's own size. Ignored pixels are False in both masks."""

    truth: NDArray[np.bool_]
    """The true pixels of the class, shaped (height, width). There is at least one."""
    predicted: NDArray[np.bool_]
    """The pixels that the model gives to the class, shaped (height, width). There may be none."""

    @cached_property
    def intersection(self) -> int:
        """The number of pixels that are in both masks."""
        return int(np.count_nonzero(self.truth & self.predicted))

    @cached_property
    def union(self) -> int:
        """The number of pixels that are in either mask."""
        return int(np.count_nonzero(self.truth | self.predicted))

    @property
    def diagonal(self) -> float:
        """The length of the image's diagonal, in pixels."""
        return float(np.hypot(*self.truth.shape))

    @cached_property
    def distances(self) -> tuple[Distances, ...]:
        """The distances from the true outline to the predicted one, and then the other way round.

        The tuple is empty if nothing is predicted.
        """
        return outline_distances(self.truth, self.predicted)


class Metric(Named):
    """A score of single images. Derive from SegmentationMetric or ClassificationMetric.

    A site computes it on each held-out image, and sends only sums. A class's score is the mean over
    the images that show the class. The fields of a subclass are its keys in `evaluation.metrics`.
    """

    tasks: ClassVar[tuple[Task, ...]] = ()
    key: ClassVar[str] = ""
    """The metric's name in `metrics.csv`, in lower-case letters, digits and underscores."""
    title: ClassVar[str] = ""
    """What reports call the metric. By default they show its key."""
    higher_is_better: ClassVar[bool] = True
    """Set this to False for an error or a distance."""
    unit: ClassVar[str] = PER_CENT
    """A score in "%" must lie between 0 and 100, and gets intervals. Any other is unbounded."""

    @model_validator(mode="after")
    def _has_a_key(self) -> Self:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.key):
            raise ValueError(
                f"{type(self).__name__} needs a name for the tables, of lower-case letters, digits "
                'and underscores, such as key = "my_score"'
            )
        return self


class SegmentationMetric(Metric):
    """A score of how well one class is segmented in one image. Override `score`."""

    tasks = ("segmentation",)

    @abstractmethod
    def score(self, masks: Masks) -> float:
        """Return a finite number, also where nothing is predicted.

        This is called once for each class that an image shows, apart from the background.
        """


class ClassificationMetric(Metric):
    """A score of the model's answer for one image. Override `score`."""

    tasks = ("classification",)

    @abstractmethod
    def score(self, scores: NDArray[np.float64], truth: int) -> float:
        """Return a finite number, given a score for each class and the position of the true one.

        The scores are those before the softmax. A class that the model does not know has minus
        infinity.
        """
