"""FedBN: BatchNorm layers stay at their site."""

from typing import TYPE_CHECKING

from fedcss.aggregators.fedavg import FedAvg
from fedcss.core.payloads import Arrays

if TYPE_CHECKING:
    pass


class FedBN(FedAvg):
    """FedAvg, with each site keeping its own BatchNorm layers (Li et al., 2021)."""

    def local(self, trained: Arrays) -> Arrays:
        return {
            n: a for n, a in trained.items() if f"{n.rpartition('.')[0]}.running_mean" in trained
        }
