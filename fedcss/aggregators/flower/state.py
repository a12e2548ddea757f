"""A Flower strategy's attributes as arrays and JSON, which a checkpoint can hold."""

import inspect
import json
import pickle
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord
from torch import Tensor

from fedcss.core.payloads import Arrays

LAYOUT = "layout"
"""The array with the JSON, which refers to the other arrays by their numbers."""
COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set)}
MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, ArrayRecord)}


def marks(strategy: object) -> dict[str, object]:
    """Note the attributes of a strategy that has just been built, to see later which changed."""
    return {name: _mark(value) for name, value in vars(strategy).items()}


def save(strategy: object, built: dict[str, object]) -> Arrays:
    """Encode the attributes. One of another kind must still be as the constructor made it."""
    layout, arrays = {}, list[Tensor]()
    for name, value in vars(strategy).items():
        try:
            layout[name] = _encode(value, arrays)
        except TypeError as error:
            if _mark(value) != built.get(name):
                raise ValueError(
                    f"its attribute {name} holds {error}, which cannot be stored, so a run could "
                    "not resume exactly; keep its state in numbers, arrays, lists and dicts"
                ) from None
    text = torch.frombuffer(bytearray(json.dumps(layout).encode()), dtype=torch.uint8)
    return {LAYOUT: text} | {str(number): array for number, array in enumerate(arrays)}


def restore(strategy: object, state: Arrays) -> None:
    """Give a strategy the attributes that `save` encoded, if there are any."""
    layout = json.loads(state[LAYOUT].numpy().tobytes()) if state else {}
    vars(strategy).update({name: _decode(value, state) for name, value in layout.items()})


def _mark(value: object) -> object:
    """The pickle is only compared. What cannot be pickled never counts as unchanged."""
    try:
        return value if inspect.isroutine(value) else pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return object()


def _encode(value: Any, arrays: list[Tensor]) -> Any:
    """Return a plain value as it is, and anything else as its kind and its content."""
    kind = type(value)
    if kind in (type(None), bool, int, float, str):
        return value
    if kind in COLLECTIONS.values():
        return [kind.__name__, [_encode(item, arrays) for item in value]]
    if kind in MAPPINGS.values():
        return [kind.__name__, [_encode(pair, arrays) for pair in value.items()]]
    if kind is Array:
        return ["Array", _encode(value.numpy(), arrays)]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        tensor = _encode(torch.from_numpy(np.require(np.asarray(value), None, ("C", "W"))), arrays)
        return ["ndarray" if isinstance(value, np.ndarray) else "scalar", tensor]
    if kind is Tensor:
        arrays.append(value.detach().to("cpu", copy=True))
        return ["Tensor", len(arrays) - 1]
    raise TypeError(f"a {kind.__name__}")


def _decode(encoded: Any, state: Arrays) -> Any:
    if not isinstance(encoded, list):
        return encoded
    kind, content = encoded
    if kind == "Tensor":
        return state[str(content)].clone()
    if kind in COLLECTIONS:
        return COLLECTIONS[kind](_decode(item, state) for item in content)
    if kind in MAPPINGS:
        return MAPPINGS[kind](dict(_decode(pair, state) for pair in content))
    inner = _decode(content, state)
    if kind == "Array":
        return Array(inner)
    return inner.numpy() if kind == "ndarray" else inner.numpy()[()]
