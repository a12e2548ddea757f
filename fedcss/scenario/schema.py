"""A whole scenario: the settings, and the sites with what arrives at them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    WrapValidator,
)
from pydantic import ValidatorFunctionWrapHandler as Handler

from fedcss.scenario.options import Fraction, Name, Names, Options
from fedcss.scenario.settings import Settings


class Arrival(Options):
    """Labelled images of some classes reach a site."""

    step: Annotated[int, Field(ge=0, le=1000)]
    classes: Names
    retain: bool | None = None
    """Whether the images stay after their step. By default, as the scenario says."""


def _one_complaint(value: Any, validate: Handler) -> Any:
    try:
        return validate(value)
    except ValueError:
        raise ValueError("expected a fraction from 0 to 1, or one for each class") from None


class Site(Options):
    """One hospital."""

    select: dict[str, Names] = Field(default_factory=dict)
    """The site holds the images whose columns all have one of these values."""
    share: Annotated[Fraction | dict[Name, Fraction] | None, WrapValidator(_one_complaint)] = None
    """The part of the selected images that it holds: overall, or by class."""
    arrivals: tuple[Arrival, ...] = ()
    joins: NonNegativeInt | None = None
    """Its first step in the federation. By default, that of its first arrival."""
    leaves: PositiveInt | None = None
    """The first step that it misses."""

    def present(self, step: int) -> bool:
        first = min(a.step for a in self.arrivals) if self.joins is None else self.joins
        return first <= step and (self.leaves is None or step < self.leaves)


class Population(Options):
    """The short form of `sites`: many alike, which all follow one protocol."""

    count: Annotated[int, Field(ge=1, le=10_000)]
    partition: Literal["iid", "dirichlet"] = "iid"
    alpha: PositiveFloat = 0.5
    protocol: Annotated[str, Field(pattern=r"^[1-9]\d*-[1-9]\d*$")] | None = None
    """`3-1`: three classes at step 0, then one a step. By default, all at once."""
    classes: Names | None = None
    """The classes in their order. By default, the data's."""
    order_seed: NonNegativeInt | None = None
    """Shuffles the classes."""


_LISTED: TypeAdapter[dict[str, Site]] = TypeAdapter(
    Annotated[dict[Name, Site], Field(min_length=1)]
)


def _either_form(value: Any) -> dict[str, Site] | Population:
    if isinstance(value, Mapping) and not isinstance(value.get("count", {}), Mapping | Site):
        return Population.model_validate(value)
    return _LISTED.validate_python(value)


class Scenario(Settings):
    """One run, as a scenario file describes it."""

    retain: bool = False
    sites: Annotated[dict[Name, Site] | Population, BeforeValidator(_either_form)]

    def to_yaml(self) -> str:
        """Every key with its value, defaults included."""
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
