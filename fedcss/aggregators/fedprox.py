"""FedProx: a proximal term in local training."""

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from fedcss.aggregators.fedavg import FedAvg

if TYPE_CHECKING:
    pass


class FedProx(FedAvg):
    """FedAvg, with local training held near the global model (Li et al., 2020)."""

    mu: NonNegativeFloat = 0.01
    """The strength of the pull."""

    @property
    def proximal_mu(self) -> float:
        return self.mu
