"""Replay of the selected images themselves, without a generator."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedcss.replay.generator import Replay, ReplaySamples

if TYPE_CHECKING:
    from torch import Tensor


class Exemplars(Replay):
    """The selected images themselves: the ceiling for any generator."""

    def generate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> ReplaySamples:
        return ReplaySamples(sources.expand(draws, *sources.shape), {})
