"""What `model.network` can name: a user's own network. Importing this loads no torch."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from fedcss.scenario.settings import Named
from fedcss.scenario.wrapper import Wrapper

if TYPE_CHECKING:
    from torch import nn


class NetworkFactory(Named):
    """Makes a network from scenario keys, which are this class's fields.

    Derive from it where a function builds your network. A plain `nn.Module` needs no factory.
    """

    @abstractmethod
    def create(self) -> "nn.Module":
        """Return a new module that turns images from 0 to 1 into features.

        docs/plugins/networks.md gives the shapes. fedcss adds the classifier.
        """


class PlainModule(Wrapper, NetworkFactory):
    """Stands for an `nn.Module`, whose constructor's parameters are its scenario keys."""

    wraps = "torch.nn.Module"

    def create(self) -> "nn.Module":
        return self.target(**self.arguments())
