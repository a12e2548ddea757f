"""The base of the rules that join each array by itself, from every site's value of it."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fedcss.aggregators.base import Aggregator, Update
from fedcss.core.payloads import Arrays

if TYPE_CHECKING:
    from torch import Tensor


class ArrayWise(Aggregator):
    """An aggregator that looks at one array at a time. Write `join`.

    It needs each site's own weights, so it cannot work on their secure sum.
    """

    @abstractmethod
    def join(self, current: "Tensor", values: "Tensor", counts: "Tensor") -> "Tensor":
        """Return the next value of one array, shaped like its `current` one.

        `values` has a row for each site that has sent the array, and `counts` those sites' numbers
        of examples. BatchNorm's statistics come here too, so a variance must stay positive.
        """

    def combine(self, model: Arrays, updates: Iterable[Update], round_index: int = 0) -> Arrays:
        import torch

        senders = defaultdict(list)
        for update in updates:
            for name in update.arrays:
                senders[name].append(update)
        return {
            name: self.join(
                model[name],
                torch.stack([update.arrays[name] for update in sent]),
                torch.tensor([float(update.count) for update in sent]),
            )
            for name, sent in senders.items()
        }
