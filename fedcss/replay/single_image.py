"""The base of the generators that turn one picture into others like it."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedcss.core.errors import InputError
from fedcss.core.payloads import Arrays
from fedcss.replay.generator import Replay, ReplaySamples, Side

if TYPE_CHECKING:
    from torch import Generator, Tensor

FAR_OFF = 2
"""Samples may overshoot, and are clipped. A mean of this size shows another scale, such as 255."""


class SingleImageGenerator(Replay):
    """A generator that works on one source at a time. Write `sample`.

    fedcss seeds it, resizes and rounds its pictures, and caches them for other runs.
    """

    size: Side | None = None
    """Sources are reduced until their longer side has this many pixels. By default they are not."""

    @abstractmethod
    def sample(self, source: "Tensor", draws: int, random: "Generator") -> "Tensor":
        """Make pictures like a source, which is shaped (3, height, width) and runs from 0 to 1.

        Return them on the same scale and device, shaped (draws, 3, height, width). `random` is a
        seeded generator on the CPU, and torch's own generator is seeded too.
        """

    def generate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> ReplaySamples:
        from fedcss.replay.one_by_one import generate_each

        size = self.size or max(sources.shape[2:])
        return generate_each(self, size, self._sample, sources, seeds, draws)

    def _sample(self, picture: "Tensor", seed: int, draws: int) -> Arrays:
        from fedcss.device import global_seed, seeded

        with global_seed(seed + 1):
            samples = self.sample((picture + 1) / 2, draws, seeded(seed)).detach()
        if samples.shape[:-2] != (draws, 3) or not samples.is_floating_point():
            raise InputError(
                f"strategy.replay.generator: {type(self).__name__}.sample must return floats "
                f"shaped {(draws, *picture.shape)}, not {samples.dtype} {tuple(samples.shape)}"
            )
        if not samples.abs().mean() < FAR_OFF:
            raise InputError(
                f"strategy.replay.generator: {type(self).__name__}.sample must return values from "
                f"0 to 1, and not from {samples.min():.3g} to {samples.max():.3g}"
            )
        return {"samples": 2 * samples - 1}
