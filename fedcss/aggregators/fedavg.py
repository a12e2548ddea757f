"""FedAvg: the weighted mean (McMahan et al., 2017)."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import numpy as np

from fedcss.aggregators.base import Aggregator, Update
from fedcss.core.labels import ALL
from fedcss.core.payloads import Arrays

ALIGNMENT = 64


class FedAvg(Aggregator):
    """The weighted mean of the sites' weights, with BatchNorm statistics pooled."""

    weighting: Literal["images", "uniform"] = "images"
    """Whether a site weighs as much as it has images and replay, or the same as every other."""

    def combine(self, model: Arrays, updates: Iterable[Update], round_index: int = 0) -> Arrays:
        return self.mean(updates)

    def weight(self, update: Update) -> float:
        """Return how much one site counts in the mean. For a secure sum, the site calls this."""
        return update.count if self.weighting == "images" else 1

    def mean(self, updates: Iterable[Update]) -> Arrays:
        """Return each array's mean over the sites that sent it, holding one update at a time."""
        means: Arrays = {}
        totals: dict[str, float] = defaultdict(int)
        for update in updates:
            if not (weight := 1 if update.site == ALL else self.weight(update)):
                continue
            for name in (arrays := update.arrays):
                totals[name] += weight
            shares = {name: weight / totals[name] for name in arrays if name in means}
            spreads = _spreads(means, arrays, shares)
            for name, share in shares.items():
                means[name].lerp_(arrays[name], share)
            for name, spread in spreads.items():
                means[name].add_(spread)
            means |= _writable({name: a for name, a in arrays.items() if name not in means})
        return means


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
