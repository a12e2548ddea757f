"""The base of the rules that a few outlying sites cannot move far."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from fedcss.aggregators.base import Aggregator
from fedcss.core.payloads import Arrays

if TYPE_CHECKING:
    pass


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
