"""Both ends of secure aggregation, around a protocol that the runtime supplies."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from fedcss.core.payloads import WEIGHTS, Arrays, Payload, by_class, flatten
from fedcss.engine.gate import LAYOUT, MASKED
from fedcss.engine.messages import Request
from fedcss.engine.plan import strategy_of
from fedcss.method.weights.aggregation import FedAvg
from fedcss.privacy import addends
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import load_arrays, save_arrays

Vector = NDArray[np.float64]


class SecureSum(Protocol):
    """Adds the sites' vectors of whole numbers, without showing any of them."""

    def total(
        self,
        seats: Sequence[int],
        order: str,
        exchange: Callable[[str, dict[int, bytes]], dict[int, bytes]],
    ) -> Vector:
        """At the server. `exchange` takes a stage's name and a message for each seat."""

    def answer(
        self, seat: int, message: bytes, state: bytes, vector: Callable[[str], Vector]
    ) -> tuple[bytes, bytes]:
        """At a site: the reply, and the next state. `vector` is given the server's `order`."""


def hold_back(
    settings: Settings,
    request: Request,
    step: Step,
    model: Arrays,
    made: Payload | None,
    released: Payload | None,
) -> Payload | None:
    """At a site: keep an upload for the sum, and answer with nothing but names and shapes."""
    terms, layout = released.arrays if released else {}, made.arrays if made else {}
    if made and made.kind == WEIGHTS.name:
        assert isinstance(settings.aggregation, FedAvg)
        layout = addends.weighted(strategy_of(settings).moving(settings, model, step), 1)
        terms = addends.weighted(terms, settings.aggregation.weight(terms))
    save_arrays(_scratch(request, "addends"), terms)
    empty = {
        name: array.new_empty((0, *array.shape), device="cpu") for name, array in layout.items()
    }
    return Payload(LAYOUT.name, empty)


def mask(protocol: SecureSum, request: Request, download: Arrays) -> Payload:
    """At a site: one stage of the protocol."""
    ((stage, message),) = download.items()
    path = _scratch(request, "masks")
    state = b"" if stage == "setup" else _to_bytes(load_arrays(path)["state"])

    def vector(shapes: str) -> Vector:
        return addends.to_digits(load_arrays(_scratch(request, "addends")), json.loads(shapes))

    reply, state = protocol.answer(request.seat, _to_bytes(message), state, vector)
    save_arrays(path, {"state": _from_bytes(state)})
    return Payload(MASKED.name, {stage: _from_bytes(reply)})


def add_up(
    protocol: SecureSum,
    kind: str,
    seats: Sequence[int],
    layouts: Iterable[Payload],
    exchange: Callable[[Mapping[int, Arrays]], Mapping[int, Arrays]],
) -> Payload | None:
    """At the server: the one upload that stands for all the sites'."""
    layout = {name: array for one in layouts for name, array in one.arrays.items()}
    if not (shapes := {name: list(array.shape[1:]) for name, array in layout.items()}):
        return None

    def relay(stage: str, messages: dict[int, bytes]) -> dict[int, bytes]:
        replies = exchange({seat: {stage: _from_bytes(one)} for seat, one in messages.items()})
        return {seat: _to_bytes(reply[stage]) for seat, reply in replies.items()}

    total = addends.from_digits(protocol.total(seats, json.dumps(shapes), relay), shapes)
    if kind == WEIGHTS.name:
        return Payload(kind, addends.weighted_mean(total))
    typed = by_class({name: array.to(layout[name].dtype) for name, array in total.items()})
    return Payload(kind, flatten({key: one for key, one in typed.items() if one["counts"].any()}))


def _scratch(request: Request, name: str) -> Path:
    return request.folder / "scratch" / f"{name}.safetensors"


def _to_bytes(array: torch.Tensor) -> bytes:
    return array.numpy().tobytes()


def _from_bytes(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
