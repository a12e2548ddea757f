"""What every aggregator has in common."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from fedcss.core.payloads import Arrays
from fedcss.core.version import own_hooks
from fedcss.scenario.settings import Named, Settings


@dataclass(frozen=True)
class Update:
    """What one site has sent of its weights after a round."""

    site: str
    """The site's name, or "all" if the privacy settings release only the mean of all sites."""
    count: float
    """The number of examples that it trained on. Under differential privacy this is always 1."""
    arrays: Arrays
    """The new values of the arrays that it trained, by their names in the model."""


class Aggregator(Named):
    """A rule that joins the sites' weights into the next global model. Write `combine`.

    Its fields are its keys under `aggregation`. It works with every strategy that shares weights.
    Derive from `ArrayWise` instead if the rule treats each array by itself, or from `FedAvg` if it
    needs only the sites' mean, and so can work under secure aggregation.
    """

    class_aware: ClassVar[bool] = False
    """Set this to have a class's classifier row trained and sent only by the sites that hold it."""

    @abstractmethod
    def combine(self, model: Arrays, updates: Iterable[Update], round_index: int = 0) -> Arrays:
        """Return the arrays of the global model that change in this round. The rest stay.

        Your own `combine` gets the updates as a list, in site order. They need not all hold the
        same arrays, as a site leaves out the classifier rows of other sites' new classes. To keep
        something for the step's later rounds, return it under a name that begins with "server.":
        it is in the next `model`, survives a resume, and is never sent. Change no given array.
        """

    @property
    def proximal_strength(self) -> float:
        """FedProx's mu: how strongly local training is drawn back to the global model."""
        return 0

    def local(self, trained: Arrays) -> Arrays:
        """Pick the trained arrays that a site keeps for a model of its own, and does not send."""
        return {}

    @property
    def personal(self) -> bool:
        """Whether each site has a model of its own. So it is if a user's class defines `local`."""
        return "local" in own_hooks(type(self))

    def conflicts(self, fewest_sites: int) -> Iterator[str]:
        """Yield the reasons why it cannot work, if a round may have so few sites, for `check`."""
        return iter(())


def aggregator_of(settings: Settings) -> Aggregator:
    assert isinstance(settings.aggregation, Aggregator)
    return settings.aggregation
