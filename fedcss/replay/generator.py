"""What every generator of replay has in common: its keys under `strategy.replay`, and its job."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import Field, PositiveInt

from fedcss.core.payloads import Arrays
from fedcss.scenario.options import Options

if TYPE_CHECKING:
    from torch import Tensor


Side = Annotated[int, Field(ge=32, le=1024)]


class ReplaySamples(NamedTuple):
    """What a generator returns."""

    samples: "Tensor"
    """(draws, sources, 3, height, width), as bytes."""
    generators: Arrays
    """The generators' own weights, which stay at the site for the audit."""


class Replay(Options):
    """The keys that every generator has. Counts are for each site."""

    generator: str
    per_class: PositiveInt = 10
    """Samples of each class that arrives."""
    sources_per_class: PositiveInt = 2
    """How many images of each class the samples are generated from."""
    entropy_threshold: Annotated[float, Field(gt=0, le=1)] = 0.9
    """A pixel is ignored once its entropy reaches this share of the highest possible."""
    batch_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The part of every batch that is replay. By default, its share of the site's examples."""
    mixing: Literal["batch", "pooled"] = "batch"
    """MB-PR, or its ablation, in which replay is merely shuffled in with the current images."""

    @abstractmethod
    def generate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> ReplaySamples:
        """Make `draws` pictures like each of the sources, which are (sources, 3, height, width)."""
