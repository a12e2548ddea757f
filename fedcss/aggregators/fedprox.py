"""FedProx: a proximal term in local training."""

from pydantic import NonNegativeFloat

from fedcss.aggregators.fedavg import FedAvg


class FedProx(FedAvg):
    """FedAvg, with local training held near the global model (Li et al., 2020)."""

    mu: NonNegativeFloat = 0.01
    """How strongly local training is drawn back to the global model."""

    @property
    def proximal_strength(self) -> float:
        return self.mu
