"""The generators on offer, each with its keys under `strategy.replay`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fedcss.core.payloads import Arrays
from fedcss.learning.singan.schedule import PRESETS, GanSchedule, Preset
from fedcss.scenario.options import Options

if TYPE_CHECKING:
    from torch import Tensor


Side = Annotated[int, Field(ge=32, le=1024)]


class Imitation(NamedTuple):
    samples: "Tensor"
    """(draws, sources, 3, size, size), as bytes."""
    generators: Arrays


class Replay(Options):
    """The keys that every generator has. Counts are for each site."""

    generator: str
    per_class: PositiveInt = 10
    """Samples of each class that arrives."""
    sources_per_class: PositiveInt = 2
    """The images that they imitate."""
    entropy_threshold: Annotated[float, Field(gt=0, le=1)] = 0.9
    """A pixel is ignored once its entropy reaches this share of the highest possible."""
    batch_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The part of every batch that is replay. By default, its share of the site's examples."""
    mixing: Literal["batch", "pooled"] = "batch"
    """MB-PR, or its ablation, in which replay is merely shuffled in with the current images."""

    @abstractmethod
    def imitate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> Imitation:
        """Make `draws` pictures like each of the sources, which are (sources, 3, size, size)."""


class SinGAN(Replay):
    """One SinGAN for each selected image, as in EndoCSS."""

    preset: Preset = "fast"
    size: Side | None = None
    """This and the next two override the preset."""
    iterations: PositiveInt | None = None
    width: Annotated[int, Field(ge=8, multiple_of=8)] | None = None
    guide: NonNegativeInt | None = None
    """Start from the source itself at up to this size, instead of learning the coarse levels."""
    start_level: NonNegativeInt = 1
    """The coarsest level that gets fresh noise. From level 0 the layout changes too."""

    @property
    def schedule(self) -> GanSchedule:
        changes = self.model_dump(
            include={"size", "iterations", "width", "guide"}, exclude_none=True
        )
        return replace(PRESETS[self.preset], **changes)

    def imitate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> Imitation:
        from fedcss.method.replay.singan import imitate

        return imitate(sources, seeds, draws, self.schedule, self.start_level)


class GPNN(Replay):
    """Each selected image rearranged from its own patches, with no training."""

    size: Side = 128
    coarsest: Annotated[int, Field(ge=7)] = 18
    """The least side of the coarsest level."""
    noise: NonNegativeFloat = 0.75
    """Added to the coarsest level, for pixels from 0 to 1."""
    alpha: PositiveFloat | None = None
    """A small one favours using every patch. By default, plain nearest neighbours."""

    def imitate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> Imitation:
        from fedcss.method.replay.one_by_one import imitate

        return imitate(self, sources, seeds, draws)


class SinDiffusion(Replay):
    """One small diffusion model for each selected image."""

    size: Side = 128
    iterations: PositiveInt = 2000
    width: Annotated[int, Field(ge=8, multiple_of=8)] = 64
    batch_size: PositiveInt = 8
    learning_rate: PositiveFloat = 5e-4
    sampling_steps: Annotated[int, Field(ge=1, le=1000)] = 100
    start: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Sampling starts from the source, noised this far. Below 1, it keeps the source's layout."""

    def imitate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> Imitation:
        from fedcss.method.replay.one_by_one import imitate

        return imitate(self, sources, seeds, draws)


class Exemplars(Replay):
    """The selected images themselves: the ceiling for any generator."""

    def imitate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> Imitation:
        return Imitation(sources.expand(draws, *sources.shape), {})
