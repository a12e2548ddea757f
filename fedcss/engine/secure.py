"""Both ends of secure aggregation, around a protocol that the runtime supplies.

An upload has parts: a class's sums, a classifier row, or an array of another layer. The sites first
add up how many of them contribute to each part. Only then are the parts themselves added, so that
one with a single contributor can be left out, and the server does not learn whose it was. The
payloads of a round go into one sum, in which all but the first declared kind prefix their names.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter

from fedcss.aggregators.fedavg import FedAvg
from fedcss.core.payloads import (
    OF_KIND,
    WEIGHTS,
    Arrays,
    Payload,
    packed,
    prefixed,
    under,
    unpacked,
)
from fedcss.engine.gate import LAYOUT, MASKED
from fedcss.engine.messages import Request
from fedcss.engine.plan import strategy_of
from fedcss.method.weights.aggregation import update_of
from fedcss.privacy import addends
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import load_arrays, save_arrays

Vector = NDArray[np.float64]

CONTRIBUTES = "contributes:"
"""The prefix of a site's 1 for each part that holds something of its data."""

_PIECE = TypeAdapter(addends.Piece)


class SecureSum(Protocol):
    """Adds the sites' vectors of whole numbers, without showing any of them."""

    def total(
        self,
        client_indices: Sequence[int],
        order: str,
        exchange: Callable[[str, dict[int, bytes]], dict[int, bytes]],
    ) -> Vector:
        """At the server. `exchange` takes a stage's name and a message for each client."""

    def answer(
        self, client_index: int, message: bytes, state: bytes, vector: Callable[[str], Vector]
    ) -> tuple[bytes, bytes]:
        """At a site: the reply, and the next state. `vector` is given the server's `order`."""


def part_of(name: str) -> str:
    """Name the part that an array, or a term of a mean of weights, belongs to."""
    kind, separator, name = name.rpartition(OF_KIND)
    name = name.removeprefix(addends.TOTAL).removeprefix(addends.WEIGHT)
    return kind + separator + addends.mean_of(name.partition("/")[0])


def hold_back(
    settings: Settings,
    request: Request,
    step: Step,
    model: Arrays,
    payloads: Sequence[tuple[Payload, Payload]],
) -> Payload:
    """At a site: keep an upload for the sum, and answer with nothing but names and shapes.

    `payloads` pairs each one that the strategy has made with what the gate has let through of it.
    """
    strategy, found = strategy_of(settings), []
    for made, released in payloads:
        terms, layout = released.arrays, made.arrays
        own = {name: array for name, array in terms.items() if array.any()}
        if made.kind == WEIGHTS.name:
            assert isinstance(settings.aggregation, FedAvg)
            weight = settings.aggregation.weight(update_of(replace(released, sender=request.site)))
            trained = made.arrays.keys() & model.keys() if weight else ()
            own = {n: model[n] for n in trained if not made.arrays[n].cpu().equal(model[n])}
            layout = addends.weighted(strategy.moving(settings, model, step), 1)
            terms = addends.weighted(terms, weight)
        found.append([Payload(made.kind, arrays) for arrays in (terms, layout, own)])
    plain = strategy.uploads[0].name
    terms, layout, own = (packed((one[at] for one in found), plain) for at in range(3))
    ones = {part_of(name): torch.ones(1) for name in own}
    save_arrays(_scratch(request, "addends"), terms | prefixed(CONTRIBUTES, ones))
    empty = {
        name: array.new_empty((0, *array.shape), device="cpu") for name, array in layout.items()
    }
    return Payload(LAYOUT.name, empty)


def mask(protocol: SecureSum, request: Request, download: Arrays) -> Payload:
    """At a site: one stage of the protocol. Each pass draws new masks, and uses them once."""
    ((stage, message),) = download.items()
    path = _scratch(request, "masks")
    state = b"" if stage == "setup" else _to_bytes(load_arrays(path)["state"])

    def vector(order: str) -> Vector:
        terms = load_arrays(_scratch(request, "addends"), verify=False)
        return _PIECE.validate_json(order).to_digits(terms)

    reply, state = protocol.answer(request.client_index, _to_bytes(message), state, vector)
    save_arrays(path, {"state": _from_bytes(state)})
    return Payload(MASKED.name, {stage: _from_bytes(reply)})


@dataclass(frozen=True)
class Adder:
    """At the server: adds up what the sites have held back."""

    protocol: SecureSum
    client_indices: Sequence[int]
    exchange: Callable[[Mapping[int, Arrays]], Mapping[int, Arrays]]

    def contributors(self, layout: Iterable[str]) -> dict[str, int]:
        """The number of sites that contribute to each part."""
        ones = self._sum({CONTRIBUTES + part_of(name): [1] for name in layout})
        return {part: round(total.item()) for part, total in under(CONTRIBUTES, ones).items()}

    def total(self, plain: str, layout: Arrays, left_out: Collection[str]) -> list[Payload]:
        """Return a payload of each kind that stands for all the sites', without some parts.

        `plain` is the kind whose arrays have no prefix.
        """
        wanted = (name for name in layout if part_of(name) not in left_out)
        total = self._sum({name: list(layout[name].shape[1:]) for name in wanted})
        sent = {part_of(name) for name, array in total.items() if array.any()}
        kept = {n: a.to(layout[n].dtype) for n, a in total.items() if part_of(n) in sent}
        return [
            Payload(one.kind, addends.weighted_mean(one.arrays))
            if one.kind == WEIGHTS.name
            else one
            for one in unpacked(kept, plain)
        ]

    def _sum(self, shapes: addends.Shapes) -> Arrays:
        sums = []
        for piece in addends.pieces(shapes, len(self.client_indices)):
            order = _PIECE.dump_json(piece).decode()
            sums.append(
                piece.from_digits(self.protocol.total(self.client_indices, order, self._relay))
            )
        return addends.joined(sums, shapes) if sums else {}

    def _relay(self, stage: str, messages: dict[int, bytes]) -> dict[int, bytes]:
        replies = self.exchange(
            {client_index: {stage: _from_bytes(one)} for client_index, one in messages.items()}
        )
        return {client_index: _to_bytes(reply[stage]) for client_index, reply in replies.items()}


def _scratch(request: Request, name: str) -> Path:
    return request.folder / "scratch" / f"{name}.safetensors"


def _to_bytes(array: torch.Tensor) -> bytes:
    return array.numpy().tobytes()


def _from_bytes(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
