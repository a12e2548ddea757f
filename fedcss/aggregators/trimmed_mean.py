"""The trimmed mean of each weight."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from fedcss.aggregators.arraywise import ArrayWise

if TYPE_CHECKING:
    from torch import Tensor


class TrimmedMean(ArrayWise):
    """The mean of each weight without its highest and lowest values (Yin et al., 2018)."""

    trim: Annotated[float, Field(ge=0, lt=0.5)] = 0.25
    """The share of the sites that is cut from each end."""

    def join(self, current: "Tensor", values: "Tensor", counts: "Tensor") -> "Tensor":
        import torch
        from flwr.server.strategy.aggregate import aggregate_trimmed_avg

        (mean,) = aggregate_trimmed_avg([([one.numpy()], 1) for one in values], self.trim)
        return torch.as_tensor(mean)
