"""What every aggregator has in common."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from fedcss.core.payloads import Arrays
from fedcss.scenario.settings import Named, Settings

if TYPE_CHECKING:
    pass


class Aggregator(Named):
    """An aggregation rule together with its scenario keys."""

    class_aware: ClassVar[bool] = False
    """A class's classifier row is trained and sent only by the sites that have examples of it."""

    @abstractmethod
    def combine(self, model: Arrays, uploads: Iterable[Arrays], round_index: int = 0) -> Arrays:
        """The next global model. An upload holds `count` and the arrays that its site trained."""

    @property
    def proximal_mu(self) -> float:
        """How strongly local training is drawn back to the global model."""
        return 0

    def local(self, trained: Arrays) -> Arrays:
        """What each site keeps to itself."""
        return {}


def aggregator_of(settings: Settings) -> Aggregator:
    assert isinstance(settings.aggregation, Aggregator)
    return settings.aggregation
