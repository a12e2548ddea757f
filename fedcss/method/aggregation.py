"""Ways to join the weights that sites send."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import numpy as np

from fedcss.core.payloads import Arrays
from fedcss.scenario.settings import Named

ALIGNMENT = 64


class Aggregator(Named):
    """An aggregation rule together with its scenario keys."""

    @abstractmethod
    def combine(self, model: Arrays, uploads: Iterable[Arrays]) -> Arrays:
        """The next global model. An upload holds `count` and the arrays that its site trained."""


class FedAvg(Aggregator):
    """The weighted mean of the sites' weights, with BatchNorm statistics pooled."""

    weighting: Literal["images", "uniform"] = "images"

    def combine(self, model: Arrays, uploads: Iterable[Arrays]) -> Arrays:
        """Keeps running means, so that one upload is in memory at a time."""
        means: Arrays = {}
        totals: Counter[str] = Counter()
        for upload in uploads:
            weight = int(upload["count"]) if self.weighting == "images" else 1
            arrays = {name: array for name, array in upload.items() if name != "count"}
            totals.update(dict.fromkeys(arrays, weight))
            shares = {name: weight / totals[name] for name in arrays if name in means}
            spreads = _spreads(means, arrays, shares)
            for name, share in shares.items():
                means[name].lerp_(arrays[name], share)
            for name, spread in spreads.items():
                means[name].add_(spread)
            means |= _writable({name: a for name, a in arrays.items() if name not in means})
        return model | means


def _spreads(means: Arrays, arrays: Arrays, shares: dict[str, float]) -> Arrays:
    """What each BatchNorm variance gains from the distance between the two means."""
    return {
        name.removesuffix("mean") + "var": share * (1 - share) * (arrays[name] - means[name]) ** 2
        for name, share in shares.items()
        if name.endswith(".running_mean")
    }


def _writable(arrays: Arrays) -> Arrays:
    """Copies, in one block. NumPy asks for huge pages, which are five times quicker to fill."""
    import torch

    ends = np.cumsum([-(-array.nbytes // ALIGNMENT) * ALIGNMENT for array in arrays.values()])
    blocks = np.split(np.empty(ends[-1], np.uint8), ends[:-1]) if arrays else []
    return {
        name: torch.frombuffer(block, dtype=array.dtype, count=array.numel())
        .view_as(array)
        .copy_(array)
        for (name, array), block in zip(arrays.items(), blocks, strict=True)
    }
