"""fedcss's own rule for sites that hold different classes."""

from fedcss.aggregators.fedavgm import FedAvgM
from fedcss.core.payloads import Arrays


class ClassAware(FedAvgM):
    """FedAvg in which a class's classifier row is trained only by the sites that hold the class.

    The server adds momentum while only a head on frozen features is trained.
    """

    class_aware = True

    def optimised(self, means: Arrays) -> list[str]:
        """Where the features or their statistics move too, momentum overshoots."""
        deep = any(name.startswith("encoder.") or ".running_" in name for name in means)
        return [] if deep else list(means)
