"""The base of the rules that treat the mean change of the weights as a gradient."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fedcss.aggregators.base import Update
from fedcss.aggregators.fedavg import FedAvg
from fedcss.core.payloads import MEMORY, Arrays

if TYPE_CHECKING:
    from torch import Tensor


Decay = Annotated[float, Field(ge=0, lt=1)]


class ServerOptimiser(FedAvg):
    """An aggregator that takes the sites' mean change as a gradient. Write `move`.

    BatchNorm's statistics are only ever pooled.
    """

    @abstractmethod
    def move(self, change: "Tensor", memory: Arrays, round_index: int) -> "Tensor":
        """Return what to add to one array, given the sites' mean change to it.

        Tensors that you put in `memory` are there for the same array in the step's next round.
        Their names must have no dot.
        """

    def optimised(self, means: Arrays) -> list[str]:
        """Name the arrays that `move` is asked about. The others take their mean."""
        return [name for name in means if ".running_" not in name]

    def combine(self, model: Arrays, updates: Iterable[Update], round_index: int = 0) -> Arrays:
        memories: dict[str, Arrays] = defaultdict(dict)
        for stored in (name for name in model if name.startswith(MEMORY)):
            slot, _, name = stored.removeprefix(MEMORY).partition(".")
            memories[name][slot] = model[stored]
        combined = self.mean(updates)
        for name in self.optimised(combined):
            change = combined[name].sub_(model[name])
            combined[name] = model[name] + self.move(change, memories[name], round_index)
            combined |= {f"{MEMORY}{slot}.{name}": a for slot, a in memories[name].items()}
        return combined
