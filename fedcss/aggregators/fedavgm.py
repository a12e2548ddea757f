"""FedAvgM: momentum on the server."""

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from fedcss.aggregators.server_optimiser import Decay, ServerOptimiser
from fedcss.core.payloads import Arrays

if TYPE_CHECKING:
    from torch import Tensor


class FedAvgM(ServerOptimiser):
    """FedAvg with momentum on the server (Hsu et al., 2019)."""

    momentum: Decay = 0.7
    """The share of the server's previous move that is added to its next one."""
    server_rate: PositiveFloat = 1.0
    """The server's learning rate, which multiplies each of its moves."""

    def move(self, change: "Tensor", memory: Arrays, round_index: int) -> "Tensor":
        memory["velocity"] = change + self.momentum * memory.get("velocity", 0)
        return self.server_rate * memory["velocity"]
