"""A strategy's client and server, with its hooks for extra payloads and state around them."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch

from fedcss.core.payloads import MEMORY, STATE, Arrays, Payload, prefixed, under, without
from fedcss.core.seeds import derive_seed
from fedcss.device import device, global_seed
from fedcss.method.class_features import class_features, groups_behind
from fedcss.method.hook_checks import arrays_from, keeping_nothing, model_from, payloads_from
from fedcss.method.protocol import ClientContext, Server, Strategy
from fedcss.method.rounds import ServerRound, SiteRound
from fedcss.method.weights.base import WeightsMethod
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.client_state import ClientState


def site_state(context: ClientContext) -> ClientState:
    """Return the store of what `extra_uploads` keeps at a site."""
    return ClientState(context.storage / "state")


def make_upload(
    strategy: Strategy, context: ClientContext, round_index: int, model: Arrays
) -> list[Payload]:
    """Have a site work for a round, and return its client's payloads and then the extra ones."""
    hooked = strategy.defines("extra_uploads")
    start = _copied(model, device()) if hooked else {}  # Training changes the arrays in place.
    client = strategy.client(context)
    usual = payloads_from(client.train(round_index, model), _called(strategy, "client"))
    if not (hooked and any(payload.arrays for payload in usual)):
        return usual
    settings, step, network = context.settings, context.step, None
    if isinstance(strategy, WeightsMethod):
        network = strategy.with_weights(settings, _copied(model | usual[0].arrays), step.classes)
    features = partial(class_features, context, network or client, model)
    held = context.received, context.state
    site = SiteRound(settings, step, round_index, context.view, start, network, features, *held)
    with global_seed(context.seed(round_index, "extra uploads")), _stateless(strategy):
        extras = _copies(strategy.extra_uploads(site), _called(strategy, "extra_uploads"))
    state = arrays_from(site.state, _called(strategy, "site.state"))
    site_state(context).keep(step.index, round_index, _copied(state))
    extras = [replace(one, groups=one.groups or groups_behind(context, one)) for one in extras]
    return usual + extras


@dataclass(frozen=True)
class ExtendedServer(Server):
    """It keeps the strategy's state inside the model's file, so that one checkpoint holds both.

    Its methods take the model as the journal stores it, and show the hooks only the model proper.
    """

    strategy: Strategy
    settings: Settings

    @cached_property
    def usual(self) -> Server:
        """The server that the strategy makes."""
        return self.strategy.server(self.settings)

    def grow(self, model: Arrays, step: Step) -> Arrays:
        return self.usual.grow(without(STATE, model), step) | prefixed(STATE, under(STATE, model))

    def aggregate(
        self, model: Arrays, uploads: Iterable[Payload], step: Step, round_index: int
    ) -> Arrays:
        strategy, settings = self.strategy, self.settings
        if not strategy.defines("aggregate"):
            return self.usual.aggregate(model, uploads, step, round_index)
        memory = next_memory = under(MEMORY, without(STATE, model))

        def combine(start: Arrays, payloads: Iterable[Payload]) -> Arrays:
            nonlocal next_memory
            whole = start | prefixed(MEMORY, _copied(memory))
            combined = self.usual.aggregate(whole, payloads, step, round_index)
            next_memory = under(MEMORY, combined)
            return without(MEMORY, combined)

        state, model = under(STATE, model), without(MEMORY, model)
        last = round_index + 1 == strategy.rounds(settings, step)
        server = ServerRound(settings, step, round_index, last, state, combine)
        seed = derive_seed(settings.seed, step.index, round_index, "server")
        with global_seed(seed), _stateless(strategy):
            made = strategy.aggregate(model, list(uploads), server)
        made = model_from(made, "strategy.name", f"the aggregate of {strategy.name}")
        state = arrays_from(server.state, _called(strategy, "server.state"))
        return _copied(model | made | prefixed(MEMORY, next_memory) | prefixed(STATE, state))

    def personalised(self, model: Arrays, site: str) -> Arrays:
        """Return the arrays in which a site's model differs from the global one."""
        if not self.strategy.defines("personalise"):
            return {}
        with _stateless(self.strategy):
            own = self.strategy.personalise(*self._shown(model, site))
        return _copied(arrays_from(own, _called(self.strategy, "result of personalise")))

    def extra_downloads(self, model: Arrays, site: str) -> list[Payload]:
        """Return what a site is sent beside the model when it is asked to train."""
        if not self.strategy.defines("extra_downloads"):
            return []
        with _stateless(self.strategy):
            payloads = self.strategy.extra_downloads(*self._shown(model, site))
            return _copies(payloads, _called(self.strategy, "extra_downloads"))

    def final(self, model: Arrays, site: str | None = None) -> Arrays:
        """Return the model to store, of all sites or of one: whole, and without any state."""
        own = self.personalised(model, site) if site else {}
        return self.strategy.whole(self.settings, without(MEMORY, model) | own)

    def _shown(self, model: Arrays, site: str) -> tuple[Arrays, str, Arrays]:
        return without(MEMORY, model), site, under(STATE, model)


def _copied(arrays: Arrays, to: torch.device | str = "cpu") -> Arrays:
    """A hook's arrays may be on a GPU, carry gradients or share memory, which no file can."""
    return {name: array.detach().to(to, copy=True) for name, array in arrays.items()}


def _copies(made: object, what: str) -> list[Payload]:
    return [replace(one, arrays=_copied(one.arrays)) for one in payloads_from(made, what)]


def _called(strategy: Strategy, part: str) -> str:
    return f"strategy.name: the {part} of {strategy.name}"


def _stateless(strategy: Strategy) -> AbstractContextManager[None]:
    instead = "put tensors into site.state or server.state"
    return keeping_nothing(strategy, f"strategy.name: {strategy.name}", instead)
