"""Calling the scenario's aggregator, and checking what it returns."""

from collections.abc import Iterable
from contextlib import nullcontext
from itertools import chain

from fedcss.aggregators.base import Update, aggregator_of
from fedcss.core.errors import InputError
from fedcss.core.payloads import MEMORY, Arrays, Payload
from fedcss.device import global_seed
from fedcss.method.protocol import is_shipped
from fedcss.scenario.settings import Settings


def aggregated(
    settings: Settings, model: Arrays, uploads: Iterable[Payload], round_index: int, seed: int
) -> Arrays:
    """Return the model after a round, given its uploads of weights. Without any, it stays."""
    aggregator, updates = aggregator_of(settings), map(update_of, uploads)
    if (first := next(updates, None)) is None:
        return model
    # The shipped rules draw nothing, so the runs of a batch need not take turns at the generator.
    with nullcontext() if is_shipped(type(aggregator)) else global_seed(seed):
        changed = aggregator.combine(model, chain([first], updates), round_index)
    for name, array in changed.items():
        if name.startswith(MEMORY):
            continue
        if name not in model or array.shape != model[name].shape:
            raise InputError(
                f"aggregation.name: {type(aggregator).__name__} returned {name} shaped "
                f"{tuple(array.shape)}, which the model has not; its own state must be named "
                f"{MEMORY}..."
            )
        changed[name] = array.to(model[name].dtype)
    return model | changed


def update_of(upload: Payload) -> Update:
    """Return a payload of weights as an aggregator sees it."""
    arrays = {name: array for name, array in upload.arrays.items() if name != "count"}
    return Update(upload.sender, upload.arrays["count"].item(), arrays)
