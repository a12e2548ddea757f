"""The arrays of a network that never change, such as the weights under an adapter.

They are no part of the global model, so they are never sent, and a run's checkpoints do not hold
them. Whoever needs them makes them as the server made the first model.
"""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from fedcss.core.payloads import Arrays
from fedcss.core.seeds import digest
from fedcss.data.named_files import named_files_digest
from fedcss.models.backbones import weights_digest
from fedcss.models.network import Network, first_network
from fedcss.scenario.settings import Settings

_LATEST: dict[object, Arrays] = {}
"""Those of one network, since a process makes the same network for request after request."""


class Builder(Protocol):
    """A strategy that makes networks."""

    def build(self, settings: Settings, classes: Sequence[str], *, load: bool) -> Network: ...


def completed(model: Arrays, network: Network, strategy: Builder, settings: Settings) -> Arrays:
    """Add a network's fixed arrays to a model, unless it has them, as a saved model does."""
    if network.fixed().keys() <= model.keys():
        return model
    inputs = strategy, settings.model, settings.data.image_size, settings.seed
    files = named_files_digest(settings.strategy, settings.model.network)
    content = digest(inputs, weights_digest(settings.model), files)
    key = type(strategy), type(settings.model.network), content
    if (fixed := _LATEST.get(key)) is None:
        build = partial(strategy.build, settings, (), load=True)
        fixed = first_network(build, settings.seed).fixed()
        _LATEST.clear()
        _LATEST[key] = fixed
    # A forward pass may write to a buffer, and that of a user's module to any array.
    written = fixed if settings.model.network else dict(network.named_buffers())
    return {name: a.clone() if name in written else a for name, a in fixed.items()} | model
