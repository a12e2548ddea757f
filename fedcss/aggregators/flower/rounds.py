"""One round as a Flower strategy expects it, played with uploads that have already arrived."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from fedcss.aggregators.base import Update
from fedcss.aggregators.flower import state
from fedcss.core.errors import InputError
from fedcss.core.flower_identity import identify
from fedcss.core.payloads import Arrays
from fedcss.core.seeds import derive_seed
from fedcss.device import global_seed
from fedcss.scenario.wrapper import Wrapper

UNDERSTOOD = {"server-round", "proximal-mu"}
"""What a strategy may tell its clients. Sites do both of these by themselves."""
QUORUMS = ("min_train_nodes", "min_available_nodes")


class Played(NamedTuple):
    """The outcome of a round."""

    arrays: Arrays
    """The strategy's new model."""
    state: Arrays
    """Its attributes, for the next round."""
    keeps_arrays: bool
    """Whether those include arrays, as a server's optimiser's do."""


class _Grid:
    """The sites that have answered, as the nodes that a strategy may sample from."""

    def __init__(self, nodes: Sequence[int]) -> None:
        self.nodes, self.patience = nodes, 10

    def get_node_ids(self) -> list[int]:
        self.patience -= 1
        if not self.patience:
            raise ValueError(f"it waits for more nodes than the round's {len(self.nodes)}")
        return list(self.nodes)

    def __getattr__(self, name: str) -> Any:
        raise ValueError(f"it uses grid.{name}, but only fedcss may send messages to the sites")


def play_round(
    wrapper: Wrapper, kept: Arrays, model: Arrays, updates: Sequence[Update], round_index: int
) -> Played:
    """Build the strategy with the attributes that it has `kept`, and let it aggregate."""
    try:
        with as_server(derive_seed(torch.initial_seed())):
            strategy = wrapper.target(**wrapper.arguments())
            built = state.marks(strategy)
            state.restore(strategy, kept)
            arrays = _aggregate(strategy, model, updates, round_index + 1)
            kept = state.save(strategy, built)
            return Played(arrays, kept, kept.keys() != {state.LAYOUT})
    except Exception as error:
        raise InputError(
            f"aggregation.name: {wrapper.target.__name__} cannot aggregate here: {error}"
        ) from error


@contextmanager
def as_server(seed: int) -> Iterator[None]:
    """Seed the global generators that Flower draws from, and silence its log."""
    identify()
    log = logging.getLogger("flwr")
    with global_seed(seed):  # No other thread can enter meanwhile.
        before, log.disabled = log.disabled, True
        try:
            yield
        finally:
            log.disabled = before


def _aggregate(strategy: Any, model: Arrays, updates: Sequence[Update], number: int) -> Arrays:
    nodes = {derive_seed("node", update.site): update for update in updates}
    replies = [
        Message(_reply(strategy, nodes[message.metadata.dst_node_id]), reply_to=message)
        for message in _instructions(strategy, model, list(nodes), number)
    ]
    record, _ = strategy.aggregate_train(number, replies)
    if not record:
        raise ValueError(f"it gives no model in a round with {len(replies)} of the sites")
    if set(record) != set(model):
        raise ValueError("it returns other arrays than the model's")
    return {name: torch.from_numpy(record[name].numpy()).to(model[name].dtype) for name in model}


def _instructions(strategy: Any, model: Arrays, nodes: list[int], number: int) -> list[Message]:
    """Ask the strategy whom it would have trained, and check that this is what the sites did."""
    quorums = {name: getattr(strategy, name) for name in QUORUMS if hasattr(strategy, name)}
    vars(strategy).update({name: min(least, len(nodes)) for name, least in quorums.items()})
    record = _record(model)
    sent = [array.data for array in record.values()]
    messages = list(strategy.configure_train(number, record, ConfigRecord(), _Grid(nodes)))
    vars(strategy).update(quorums)
    for content in (message.content for message in messages):
        told = {k: v for config in content.config_records.values() for k, v in config.items()}
        if others := sorted(told.keys() - UNDERSTOOD):
            raise ValueError(f"it tells its clients {', '.join(others)}, which sites do not act on")
        if told.get("proximal-mu", 0) != getattr(strategy, "proximal_mu", 0):
            raise ValueError("it tells its clients a proximal-mu that is not its proximal_mu")
        if [a.data for one in content.array_records.values() for a in one.values()] != sent:
            raise ValueError("it sends its clients other arrays than the global model")
    return sorted(messages, key=lambda message: nodes.index(message.metadata.dst_node_id))


def _reply(strategy: Any, update: Update) -> RecordDict:
    count = MetricRecord({getattr(strategy, "weighted_by_key", "num-examples"): update.count})
    arrays = getattr(strategy, "arrayrecord_key", "arrays")
    return RecordDict({arrays: _record(update.arrays), "metrics": count})


def _record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: Array(array.numpy()) for name, array in arrays.items()})
