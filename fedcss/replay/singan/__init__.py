"""Replay from SinGANs (Shaham et al., ICCV 2019), which a site trains side by side as one bank."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from fedcss.replay.generator import Replay, ReplaySamples, Side
from fedcss.replay.singan.schedule import PRESETS, GanSchedule, Preset

if TYPE_CHECKING:
    from torch import Tensor


class SinGAN(Replay):
    """One SinGAN for each selected image, as in EndoCSS."""

    preset: Preset = "fast"
    """The size and schedule of each SinGAN: the `authors`', a `fast` one, or `tiny` for CPUs."""
    size: Side | None = None
    """The longer side of the finest level, in pixels. By default, the preset's."""
    iterations: PositiveInt | None = None
    """The iterations of training at each level. By default, the preset's."""
    width: Annotated[int, Field(ge=8, multiple_of=8)] | None = None
    """The most channels that a level has. By default, the preset's."""
    guide: NonNegativeInt | None = None
    """Levels of up to this many pixels are not learnt, but are the source itself, reduced.

    The site then keeps a real thumbnail of each source.
    """
    start_level: NonNegativeInt = 1
    """The coarsest level that gets fresh noise in a sample. With 0, the layout changes too."""

    @property
    def schedule(self) -> GanSchedule:
        changes = self.model_dump(
            include={"size", "iterations", "width", "guide"}, exclude_none=True
        )
        return replace(PRESETS[self.preset], **changes)

    def generate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> ReplaySamples:
        from fedcss.replay.singan.sampling import generate

        return generate(sources, seeds, draws, self.schedule, self.start_level)
