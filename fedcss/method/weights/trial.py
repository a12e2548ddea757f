"""Trying the network that a strategy builds, before anything is trained."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.seeds import digest
from fedcss.data.named_files import named_files_digest
from fedcss.device import global_seed, seeded
from fedcss.method.protocol import is_shipped
from fedcss.method.weights.base import WeightsMethod
from fedcss.models.network import Network, uninitialised
from fedcss.models.segmenter import Segmenter
from fedcss.models.trial import try_network, try_own_module
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step

_TRIED: dict[tuple[type, type, str], int] = {}
"""The runs of a sweep mostly share their network."""


def try_training(method: WeightsMethod[Any], settings: Settings, steps: Sequence[Step]) -> int:
    """The values that training keeps for each image. Raises an InputError if the network fails."""
    model, size = settings.model, settings.data.image_size
    trains_encoder = any(method.trains_encoder(settings, step) for step in steps)

    def build() -> Network:
        # A user's module loads its weights here. A backbone's would have to be downloaded.
        network = method.build(settings, steps[-1].classes, load=bool(model.network))
        if not trains_encoder:
            network.encoder.requires_grad_(False)
        return network

    classes = len(steps[-1].classes)
    inputs = method, model, size, trains_encoder, classes, named_files_digest(method, model.network)
    key = type(method), type(model.network), digest(*inputs)
    if key not in _TRIED:
        kept_values = try_network(build, model, size, train=True)
        if model.network:
            try_own_module(build, size, classes)
        _TRIED[key] = kept_values
    return _TRIED[key]


def try_additions(method: WeightsMethod[Any], settings: Settings, steps: Sequence[Step]) -> None:
    """Raise an InputError if a plug-in adds to the network what would not be trained and used."""

    def refuse(cause: str) -> InputError:
        return InputError(f"strategy.name: {method.name} {cause}")

    def built(classes: Sequence[str]) -> Network:
        return uninitialised(partial(method.build, settings, classes, load=False))

    stored, network = _shapes(built(())), built(steps[-1].classes)
    if changed := _shapes(network) ^ stored:
        raise refuse(f"builds {min(changed)[0]} to suit the classes, but only the classifier grows")
    if isinstance(network, Segmenter) and type(network).forward is not Segmenter.forward:
        raise refuse("overrides the network's forward, which scoring skips; override decode")
    if not any(method.trains_encoder(settings, step) for step in steps):
        shipped: Any = next(one for one in method.authors("build") if is_shipped(one))
        usual = _shapes(uninitialised(partial(shipped.build, method, settings, (), load=False)))
        if added := [name for name, _ in stored - usual if name.startswith("encoder.")]:
            raise refuse(
                f"adds {min(added)} to an encoder that is frozen, so it would stay random; "
                "raise training.encoder_rate_factor"
            )
    for step in steps if hasattr(method, "before_round") else ():
        network = built(step.classes)
        before = set(network.parameters())
        with global_seed(0):
            method.before_round(network, step, seeded(0))  # type: ignore[attr-defined]
        if added := [name for name, array in network.named_parameters() if array not in before]:
            raise refuse(
                f"adds {added[0]} to the network in before_round, which "
                "would begin anew in every round; "
                "add it in build, or return it from before_round to keep it at the site"
            )


def _shapes(network: Network) -> set[tuple[str, tuple[int, ...]]]:
    arrays = network.state_dict().items()
    return {(name, array.shape) for name, array in arrays if not name.startswith("classifier.")}
