"""FedBN: BatchNorm layers stay at their site."""

from fedcss.aggregators.fedavg import FedAvg
from fedcss.core.payloads import Arrays


class FedBN(FedAvg):
    """FedAvg, with each site keeping its own BatchNorm layers (Li et al., 2021)."""

    @property
    def personal(self) -> bool:
        return True

    def local(self, trained: Arrays) -> Arrays:
        return {
            n: a for n, a in trained.items() if f"{n.rpartition('.')[0]}.running_mean" in trained
        }
