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
    """The pictures that a generator has made, and what it has learnt on the way."""

    samples: "Tensor"
    """The pictures as bytes, shaped (draws, sources, 3, height, width) like the sources."""
    generators: Arrays
    """The generators' own weights, which stay at the site for the audit."""


class Replay(Options):
    """A generator of replay. Its fields are its keys under `strategy.replay`.

    At the end of a step, each site picks its best images of each class to generate from.
    fedcss labels the samples, keeps them at the site and mixes them into later batches. Write
    `generate`, or derive from `SingleImageGenerator` if one source at a time is enough.
    """

    generator: str
    """The generator: a shipped name, a `.py` file, a dotted path or an entry point."""
    per_class: PositiveInt = 10
    """How many samples each site keeps of each class that arrives."""
    sources_per_class: PositiveInt = 2
    """How many images of each class the samples are generated from."""
    entropy_threshold: Annotated[float, Field(gt=0, le=1)] = 0.9
    """A pixel of replay is ignored if the entropy of its label reaches this share of the maximum.
    """
    batch_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The part of every batch that is replay. By default, its share of the site's examples."""
    mixing: Literal["batch", "pooled"] = "batch"
    """`batch` puts a fixed share of replay in every batch, which is EndoCSS's MB-PR.

    `pooled` merely shuffles replay in with the current images.
    """

    @abstractmethod
    def generate(self, sources: "Tensor", seeds: Sequence[int], draws: int) -> ReplaySamples:
        """Make `draws` pictures like each source. They are bytes, (sources, 3, height, width).

        Each source has a seed, from which all the randomness of its pictures must come.
        """
