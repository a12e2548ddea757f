"""fedcss's own rule for sites that hold different classes."""

from fedcss.aggregators.fedavgm import FedAvgM
from fedcss.core.payloads import Arrays


class ClassAware(FedAvgM):
    """A class's row is left to the sites that hold it; a head on frozen features gets momentum."""

    class_aware = True

    def optimised(self, means: Arrays) -> list[str]:
        """Where the features or their statistics move too, momentum overshoots."""
        deep = any(name.startswith("encoder.") or ".running_" in name for name in means)
        return [] if deep else list(means)
