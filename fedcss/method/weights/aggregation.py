"""Ways to join the weights that sites send."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from fedcss.core.payloads import MEMORY, Arrays
from fedcss.scenario.settings import Named, Settings

if TYPE_CHECKING:
    from torch import Tensor

ALIGNMENT = 64

Decay = Annotated[float, Field(ge=0, lt=1)]


class Aggregator(Named):
    """An aggregation rule together with its scenario keys."""

    class_aware: ClassVar[bool] = False
    """A class's classifier row is trained and sent only by the sites that have examples of it."""

    @abstractmethod
    def combine(self, model: Arrays, uploads: Iterable[Arrays], round_index: int = 0) -> Arrays:
        """The next global model. An upload holds `count` and the arrays that its site trained."""

    @property
    def pull(self) -> float:
        """How strongly local training is drawn back to the global model."""
        return 0

    def local(self, trained: Arrays) -> Arrays:
        """What each site keeps to itself."""
        return {}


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


class FedProx(FedAvg):
    """FedAvg, with local training held near the global model (Li et al., 2020)."""

    mu: NonNegativeFloat = 0.01
    """The strength of the pull."""

    @property
    def pull(self) -> float:
        return self.mu


class FedBN(FedAvg):
    """FedAvg, with each site keeping its own BatchNorm layers (Li et al., 2021)."""

    def local(self, trained: Arrays) -> Arrays:
        return {
            n: a for n, a in trained.items() if f"{n.rpartition('.')[0]}.running_mean" in trained
        }


class ServerOptimiser(FedAvg):
    """Takes the mean change as a gradient. BatchNorm statistics are only ever pooled."""

    @abstractmethod
    def move(self, change: "Tensor", memory: Arrays, round_index: int) -> "Tensor":
        """The step for one array. `memory` is that array's, and starts empty at each step."""

    def optimised(self, means: Arrays) -> list[str]:
        """The arrays that take such a step. The others take their mean."""
        return [name for name in means if ".running_" not in name]

    def combine(self, model: Arrays, uploads: Iterable[Arrays], round_index: int = 0) -> Arrays:
        memories: dict[str, Arrays] = defaultdict(dict)
        for stored in (name for name in model if name.startswith(MEMORY)):
            slot, _, name = stored.removeprefix(MEMORY).partition(".")
            memories[name][slot] = model[stored]
        combined = self.mean(uploads)
        for name in self.optimised(combined):
            change = combined[name].sub_(model[name])
            combined[name] = model[name] + self.move(change, memories[name], round_index)
            combined |= {f"{MEMORY}{slot}.{name}": a for slot, a in memories[name].items()}
        return model | combined


class FedAvgM(ServerOptimiser):
    """FedAvg with momentum on the server (Hsu et al., 2019)."""

    momentum: Decay = 0.7
    server_rate: PositiveFloat = 1.0

    def move(self, change: "Tensor", memory: Arrays, round_index: int) -> "Tensor":
        memory["velocity"] = change + self.momentum * memory.get("velocity", 0)
        return self.server_rate * memory["velocity"]


class ClassAware(FedAvgM):
    """A class's row is left to the sites that hold it; a head on frozen features gets momentum."""

    class_aware = True

    def optimised(self, means: Arrays) -> list[str]:
        """Where the features or their statistics move too, momentum overshoots."""
        deep = any(name.startswith("encoder.") or ".running_" in name for name in means)
        return [] if deep else list(means)


class FedAdam(ServerOptimiser):
    """Adam on the server (Reddi et al., 2021), with Flower's correction of the early rounds."""

    server_rate: PositiveFloat = 0.01
    beta_1: Decay = 0.9
    beta_2: Decay = 0.99
    tau: PositiveFloat = 1e-3

    def move(self, change: "Tensor", memory: Arrays, round_index: int) -> "Tensor":
        first, second = self.beta_1, self.beta_2
        memory["mean"] = (1 - first) * change + first * memory.get("mean", 0)
        memory["square"] = (1 - second) * change.square() + second * memory.get("square", 0)
        correction = (1 - second ** (round_index + 2)) ** 0.5 / (1 - first ** (round_index + 2))
        return self.server_rate * correction * memory["mean"] / (memory["square"].sqrt() + self.tau)


class Robust(Aggregator):
    """Looks at every site's value of each weight, so it cannot work on their sum."""

    @abstractmethod
    def centre(self, values: list[tuple[list[Any], int]]) -> list[Any]:
        """Flower's function, on each site's one array."""

    def combine(self, model: Arrays, uploads: Iterable[Arrays], round_index: int = 0) -> Arrays:
        import torch

        values = defaultdict(list)
        for name, array in (pair for one in uploads for pair in one.items() if pair[0] != "count"):
            values[name].append(([array.numpy()], 1))
        return model | {
            name: torch.from_numpy(self.centre(all_)[0]) for name, all_ in values.items()
        }


class Median(Robust):
    """The median of each weight over the sites (Yin et al., 2018)."""

    def centre(self, values: list[tuple[list[Any], int]]) -> list[Any]:
        from flwr.server.strategy.aggregate import aggregate_median

        return aggregate_median(values)


class TrimmedMean(Robust):
    """The mean of each weight without its highest and lowest values (Yin et al., 2018)."""

    trim: Annotated[float, Field(ge=0, lt=0.5)] = 0.25
    """The share of the sites that is cut from each end."""

    def centre(self, values: list[tuple[list[Any], int]]) -> list[Any]:
        from flwr.server.strategy.aggregate import aggregate_trimmed_avg

        return aggregate_trimmed_avg(values, self.trim)


def aggregator_of(settings: Settings) -> Aggregator:
    assert isinstance(settings.aggregation, Aggregator)
    return settings.aggregation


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
