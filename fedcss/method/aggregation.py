"""Ways to join the weights that sites send."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Literal

from fedcss.core.payloads import Arrays
from fedcss.scenario.settings import Named


class Aggregator(Named):
    """An aggregation rule together with its scenario keys."""

    @abstractmethod
    def combine(self, model: Arrays, uploads: Iterable[Arrays]) -> Arrays:
        """The next global model. An upload holds `count` and the arrays that its site trained."""


class FedAvg(Aggregator):
    """The weighted mean of the sites' weights, with BatchNorm statistics pooled."""

    weighting: Literal["images", "uniform"] = "images"

    def combine(self, model: Arrays, uploads: Iterable[Arrays]) -> Arrays:
        """Keeps a running mean, so that one upload is in memory at a time."""
        mean: Arrays = {}
        total = 0
        for upload in uploads:
            weight = int(upload["count"]) if self.weighting == "images" else 1
            total += weight
            arrays = {name: array for name, array in upload.items() if name != "count"}
            mean = _blend(mean, arrays, weight / total) if mean else arrays
        return model | mean


def _blend(mean: Arrays, arrays: Arrays, share: float) -> Arrays:
    """Move `mean` toward `arrays`. A variance also gains the spread between the two means."""
    between = {
        name.removesuffix("mean") + "var": share * (1 - share) * (array - mean[name]).square()
        for name, array in arrays.items()
        if name.endswith(".running_mean")
    }
    for name, array in mean.items():
        array.lerp_(arrays[name], share)
        if name in between:
            array.add_(between[name])
    return mean
