"""Calling the scenario's aggregator, and checking what it returns."""

from collections.abc import Iterable
from itertools import chain

from fedcss.aggregators.base import Update, aggregator_of
from fedcss.core.errors import InputError
from fedcss.core.payloads import MEMORY, Arrays, Payload
from fedcss.core.version import own_hooks
from fedcss.device import global_seed
from fedcss.method.hook_checks import keeping_nothing, model_from
from fedcss.method.protocol import is_shipped
from fedcss.scenario.settings import Settings


def aggregated(
    settings: Settings, model: Arrays, uploads: Iterable[Payload], round_index: int, seed: int
) -> Arrays:
    """Return the model after a round, given its uploads of weights. Without any, it stays."""
    aggregator, updates = aggregator_of(settings), map(update_of, uploads)
    if (first := next(updates, None)) is None:
        return model
    sent: Iterable[Update] = chain([first], updates)
    if is_shipped(type(aggregator)):  # It draws nothing, so runs need not wait for the generators.
        return model | aggregator.combine(model, sent, round_index)
    if "combine" in own_hooks(type(aggregator)):  # A second loop over a stream would be empty.
        sent = list(sent)
    called, instead = type(aggregator).__name__, f"return it under a name that begins '{MEMORY}'"
    with global_seed(seed), keeping_nothing(aggregator, f"aggregation.name: {called}", instead):
        made = aggregator.combine(model, sent, round_index)
    changed = model_from(made, "aggregation.name", f"the combine of {called}")
    for name, array in changed.items():
        if name.startswith(MEMORY):
            continue
        if name not in model or array.shape != model[name].shape:
            raise InputError(
                f"aggregation.name: {called} returned {name} shaped "
                f"{tuple(array.shape)}, which the model has not; its own state must be named "
                f"{MEMORY}..."
            )
        changed[name] = array.to(model[name].dtype)
    return model | changed


def update_of(upload: Payload) -> Update:
    """Return a payload of weights as an aggregator sees it."""
    arrays = {name: array for name, array in upload.arrays.items() if name != "count"}
    return Update(upload.sender, upload.arrays["count"].item(), arrays)
