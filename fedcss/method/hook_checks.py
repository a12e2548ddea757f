"""Slips in a user's hooks that show only when the hooks are called."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from torch import Tensor

from fedcss.core.errors import InputError, RunError
from fedcss.core.payloads import MEMORY, Arrays, Payload, without
from fedcss.scenario.options import Options


def arrays_from(value: Any, what: str) -> Arrays:
    """Return a dict of named tensors as it is. Otherwise say what it holds, naming it by `what`."""
    if not isinstance(value, Mapping):
        raise InputError(f"{what} must be a dict of tensors, not {type(value).__name__}")
    for name, array in value.items():
        if not (isinstance(name, str) and isinstance(array, Tensor)):
            raise InputError(
                f"{what} must be a dict from text to tensors, but has {type(array).__name__} "
                f"under {name!r}"
            )
    return dict(value)


def model_from(value: Any, key: str, hook: str) -> Arrays:
    """Return the arrays that a hook at the server has made, if those of the model are finite."""
    arrays = arrays_from(value, f"{key}: the result of {hook}")
    model = without(MEMORY, arrays)
    if broken := [name for name, array in model.items() if not array.isfinite().all()]:
        raise RunError(f"{hook} has made '{broken[0]}' not finite")
    return arrays


def payloads_from(value: Any, what: str) -> list[Payload]:
    """List what a hook has returned or yielded: no payload, one, or several."""
    payloads = [value] if isinstance(value, Payload) else list(value or ())
    for one in payloads:
        if not isinstance(one, Payload):
            raise InputError(f"{what} must give a Payload or several, not {type(one).__name__}")
        arrays_from(one.arrays, f"{what}: the arrays of '{one.kind}'")
    return payloads


@contextmanager
def keeping_nothing(member: Options, what: str, instead: str) -> Iterator[None]:
    """Refuse a hook that changes its own object, which would work only until the process ends."""

    def kept() -> str:
        return repr([member.__pydantic_private__, _loose(member)])

    cause = "keeps something on self, which a resumed run and another process would not see"
    before, refusal = kept(), InputError(f"{what} {cause}; {instead}")
    try:
        yield
    except ValidationError as error:
        if error.title == type(member).__name__ and error.errors()[0]["type"] == "frozen_instance":
            raise refusal from error
        raise
    if kept() != before:
        raise refusal


def _loose(member: Options) -> dict[str, Any]:
    """Its attributes, apart from the cached properties, which can be computed again."""
    return {name: one for name, one in vars(member).items() if not hasattr(type(member), name)}
