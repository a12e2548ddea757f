"""A whole scenario: the settings, and the sites with what arrives at them."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    WrapValidator,
    field_serializer,
)
from pydantic import ValidatorFunctionWrapHandler as Handler

from fedcss.scenario.options import Fraction, Name, Names, Options
from fedcss.scenario.settings import AnyData, Data, Settings

COMMON_KEYS = ("image_size", "split")
"""The keys of `data` that are the same at every site."""


class Arrival(Options):
    """Labelled images of some classes reach a site."""

    step: Annotated[int, Field(ge=0, le=1000)]
    classes: Names
    retain: bool | None = None
    """Whether the images stay after their step. By default, as the scenario says."""
    select: dict[str, Names] = Field(default_factory=dict)
    """Which of the site's images it may bring."""


def _one_complaint(value: Any, validate: Handler) -> Any:
    try:
        return validate(value)
    except ValueError:
        raise ValueError("expected a fraction from 0 to 1, or one for each class") from None


class Site(Options):
    """One hospital."""

    data: AnyData | None = None
    """Data of its own. Unless it names another format, it has the scenario's keys too."""
    select: dict[str, Names] = Field(default_factory=dict)
    """The site holds the images whose columns all have one of these values."""
    share: Annotated[Fraction | dict[Name, Fraction] | None, WrapValidator(_one_complaint)] = None
    """The part of the selected images that it holds: overall, or by class."""
    arrivals: tuple[Arrival, ...] = ()
    joins: NonNegativeInt | None = None
    """Its first step in the federation. By default, that of its first arrival."""
    leaves: PositiveInt | None = None
    """The first step that it misses."""

    @field_serializer("data", mode="wrap")
    def _without_common_keys(self, data: Any, dump: Callable[[Any], Any]) -> Any:
        return data and {key: value for key, value in dump(data).items() if key not in COMMON_KEYS}

    def present(self, step: int) -> bool:
        first = min(a.step for a in self.arrivals) if self.joins is None else self.joins
        return first <= step and (self.leaves is None or step < self.leaves)


class Population(Options):
    """The short form of `sites`: many alike, which all follow one protocol."""

    count: Annotated[int, Field(ge=1, le=10_000)]
    partition: Literal["iid", "dirichlet"] = "iid"
    alpha: PositiveFloat = 0.5
    """The lower, the more unlike the sites of a Dirichlet partition are."""
    protocol: Annotated[str, Field(pattern=r"^[1-9]\d*-[1-9]\d*$")] | None = None
    """`3-1`: three classes at step 0, then one a step. By default, all at once."""
    classes: Names | None = None
    """The classes in their order. By default, the data's."""
    order_seed: NonNegativeInt | None = None
    """Shuffles the classes."""


_LISTED: TypeAdapter[dict[str, Site]] = TypeAdapter(
    Annotated[dict[Name, Site], Field(min_length=1)]
)


def _either_form(value: Any, info: ValidationInfo) -> dict[str, Site] | Population:
    if isinstance(value, Mapping) and not isinstance(value.get("count", {}), Mapping | Site):
        return Population.model_validate(value)
    return _LISTED.validate_python(value, context=info.context)


class Scenario(Settings):
    """One run, as a scenario file describes it."""

    retain: bool = False
    """Training images stay after their step. Statistics read each arrival once regardless."""
    labelling: Literal["overlapped", "disjoint"] = "overlapped"
    """With `disjoint`, an image that shows a future class waits until that class arrives."""
    sites: Annotated[dict[Name, Site] | Population, BeforeValidator(_either_form)]

    @property
    def own_data(self) -> dict[str, Data]:
        """Of the sites that have some."""
        sites = {} if isinstance(self.sites, Population) else self.sites
        return {name: site.data for name, site in sites.items() if site.data}

    def to_yaml(self) -> str:
        """Every key with its value, defaults included."""
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def with_site_data_completed(document: dict[str, Any]) -> dict[str, Any]:
    """Give each site's `data` the scenario's keys. If all have some, the scenario needs none."""
    sites, shared = document.get("sites"), document.get("data") or {}
    if not (isinstance(sites, dict) and isinstance(shared, dict)):
        return document
    own = {}
    for name, site in sites.items():
        if isinstance(site, dict) and isinstance(data := site.get("data"), dict):
            alike = data.get("format", shared.get("format")) == shared.get("format")
            shared = {key: data[key] for key in COMMON_KEYS if key in data} | shared
            own[name] = {key: shared[key] for key in shared if alike} | data
    common = {key: shared[key] for key in COMMON_KEYS if key in shared}
    for name, data in own.items():
        if differing := [key for key in common if data.get(key, common[key]) != common[key]]:
            raise ValueError(f"sites.{name}.data.{differing[0]}: must be the same at every site")
    if own and len(own) == len(sites):
        first = next(iter(own.values()))
        shared = first | shared if shared.get("format") in (None, first.get("format")) else shared
    completed = {name: sites[name] | {"data": data | common} for name, data in own.items()}
    return document | {"data": shared, "sites": sites | completed} if own else document
