"""The trimmed mean of each weight."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from fedcss.aggregators.robust import Robust

if TYPE_CHECKING:
    pass


class TrimmedMean(Robust):
    """The mean of each weight without its highest and lowest values (Yin et al., 2018)."""

    trim: Annotated[float, Field(ge=0, lt=0.5)] = 0.25
    """The share of the sites that is cut from each end."""

    def centre(self, values: list[tuple[list[Any], int]]) -> list[Any]:
        from flwr.server.strategy.aggregate import aggregate_trimmed_avg

        return aggregate_trimmed_avg(values, self.trim)
