"""FedAdam: Adam on the server."""

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from fedcss.aggregators.server_optimiser import Decay, ServerOptimiser
from fedcss.core.payloads import Arrays

if TYPE_CHECKING:
    from torch import Tensor


class FedAdam(ServerOptimiser):
    """Adam on the server (Reddi et al., 2021), with Flower's correction of the early rounds."""

    server_rate: PositiveFloat = 0.01
    """The learning rate of Adam on the server."""
    beta_1: Decay = 0.9
    """The decay of Adam's running mean of the sites' changes."""
    beta_2: Decay = 0.99
    """The decay of Adam's running mean of the squares of the sites' changes."""
    tau: PositiveFloat = 1e-3
    """A number that is added to Adam's denominator. The larger it is, the less Adam adapts."""

    def move(self, change: "Tensor", memory: Arrays, round_index: int) -> "Tensor":
        first, second = self.beta_1, self.beta_2
        memory["mean"] = (1 - first) * change + first * memory.get("mean", 0)
        memory["square"] = (1 - second) * change.square() + second * memory.get("square", 0)
        correction = (1 - second ** (round_index + 2)) ** 0.5 / (1 - first ** (round_index + 2))
        return self.server_rate * correction * memory["mean"] / (memory["square"].sqrt() + self.tau)
