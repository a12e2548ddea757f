"""The median of each weight."""

from typing import TYPE_CHECKING, Any

from fedcss.aggregators.robust import Robust

if TYPE_CHECKING:
    pass


class Median(Robust):
    """The median of each weight over the sites (Yin et al., 2018)."""

    def centre(self, values: list[tuple[list[Any], int]]) -> list[Any]:
        from flwr.server.strategy.aggregate import aggregate_median

        return aggregate_median(values)
