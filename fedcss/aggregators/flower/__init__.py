"""A strategy of Flower's Message API, unchanged, as an aggregator."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic import model_validator

from fedcss.aggregators.base import Aggregator, Update
from fedcss.aggregators.fedavg import FedAvg
from fedcss.core.errors import InputError
from fedcss.core.payloads import MEMORY, Arrays, prefixed, under
from fedcss.scenario.wrapper import Wrapper

STATE = f"{MEMORY}flower."
TRIAL_ROUNDS = 2


class FlowerStrategy(Wrapper, Aggregator):
    """A subclass of `flwr.serverapp.strategy.Strategy`. The other keys go to its constructor.

    It is built anew for every round and given back the attributes that it had after the last one,
    so a resumed run cannot differ from an unbroken one. Each step starts it afresh.
    """

    wraps = "flwr.serverapp.strategy.Strategy"
    stock = ("flwr.serverapp.strategy.",)

    @model_validator(mode="before")
    @classmethod
    def _not_for_privacy(cls, keys: Any) -> Any:
        if any(one.__name__.startswith("DifferentialPrivacy") for one in cls.target.__mro__):
            raise ValueError(
                "Flower's wrappers for differential privacy keep no account of epsilon, and would "
                "draw their noise from the published seed; use privacy.dp with `unit: site`"
            )
        return keys

    @property
    def proximal_strength(self) -> float:
        from fedcss.aggregators.flower.rounds import as_server

        with as_server(seed=0):
            return getattr(self.target(**self.arguments()), "proximal_mu", 0)

    def combine(self, model: Arrays, updates: Iterable[Update], round_index: int = 0) -> Arrays:
        from fedcss.aggregators.flower.rounds import play_round
        from fedcss.models.network import CLASSIFIER

        if not (sent := list(updates)):
            return {}
        # Flower wants the same arrays from every site and in every round. A row that a site has
        # left out is filled in with the mean of the others, so that it does not dilute theirs.
        means = FedAvg(name="fedavg").mean(sent)
        names = sorted({*means, *(name for name in model if name.startswith(CLASSIFIER))})
        current, filler = {name: model[name] for name in names}, model | means
        whole = [
            replace(one, arrays={name: one.arrays.get(name, filler[name]) for name in names})
            for one in sent
        ]
        played = play_round(self, under(STATE, model), current, whole, round_index)
        # An optimiser's step could make a variance negative, so BatchNorm's statistics are pooled.
        pooled = {n: a for n, a in means.items() if ".running_" in n and played.keeps_arrays}
        return played.arrays | pooled | prefixed(STATE, played.state)

    def conflicts(self, fewest_sites: int) -> Iterator[str]:
        """Play some rounds with a tiny model, to find what the strategy asks of its clients."""
        import torch

        model = {"weight": torch.zeros(2, 3)}
        sent = [
            Update(str(site), 1 + site, {"weight": torch.arange(6.0).view(2, 3) + site})
            for site in range(fewest_sites)
        ]
        try:
            for round_index in range(TRIAL_ROUNDS):
                model |= self.combine(model, sent, round_index)
        except InputError as error:
            yield from (problem.removeprefix("aggregation.name: ") for problem in error.problems)
