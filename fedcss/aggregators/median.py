"""The median of each weight."""

from typing import TYPE_CHECKING

from fedcss.aggregators.arraywise import ArrayWise

if TYPE_CHECKING:
    from torch import Tensor


class Median(ArrayWise):
    """The median of each weight over the sites (Yin et al., 2018)."""

    def join(self, current: "Tensor", values: "Tensor", counts: "Tensor") -> "Tensor":
        import torch
        from flwr.server.strategy.aggregate import aggregate_median

        return torch.as_tensor(aggregate_median([([one.numpy()], 1) for one in values])[0])
