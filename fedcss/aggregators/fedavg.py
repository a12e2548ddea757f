"""FedAvg: the weighted mean (McMahan et al., 2017)."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import numpy as np

from fedcss.aggregators.base import Aggregator
from fedcss.core.payloads import Arrays

if TYPE_CHECKING:
    pass


ALIGNMENT = 64


class FedAvg(Aggregator):
    """The weighted mean of the sites' weights, with BatchNorm statistics pooled."""

    weighting: Literal["images", "uniform"] = "images"
    """A site weighs as much as it has current and kept examples, or the same as any other."""

    def combine(self, model: Arrays, uploads: Iterable[Arrays], round_index: int = 0) -> Arrays:
        return model | self.mean(uploads)

    def weight(self, upload: Arrays) -> int:
        return int(upload["count"]) if self.weighting == "images" else 1

    def mean(self, uploads: Iterable[Arrays]) -> Arrays:
        """Keeps running means, so that one upload is in memory at a time."""
        means: Arrays = {}
        totals: Counter[str] = Counter()
        for upload in uploads:
            arrays = {name: array for name, array in upload.items() if name != "count"}
            totals.update(dict.fromkeys(arrays, weight := self.weight(upload)))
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
