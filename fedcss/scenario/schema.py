"""A whole scenario: the settings, and the sites with what arrives at them."""

import copy
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    WrapValidator,
    model_serializer,
)
from pydantic import ValidatorFunctionWrapHandler as Handler

from fedcss.scenario.document import as_yaml
from fedcss.scenario.options import Fraction, Name, Names, Options
from fedcss.scenario.settings import AnyData, Data, Settings
from fedcss.scenario.site_training import SiteTraining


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

    role: Literal["member", "external"] = "member"
    """An `external` site never takes part. It is scored on all its images, outside `all`."""
    data: AnyData | None = None
    """Data of its own. Unless it names another format, it has the scenario's keys too.

    Its `split` changes the scenario's split for this site alone.
    """
    select: dict[str, Names] = Field(default_factory=dict)
    """The site holds the images whose columns all have one of these values."""
    share: Annotated[Fraction | dict[Name, Fraction] | None, WrapValidator(_one_complaint)] = None
    """The part of the selected images that it holds: overall, or by class."""
    arrivals: tuple[Arrival, ...] = ()
    joins: NonNegativeInt | None = None
    """Its first step in the federation. By default, that of its first arrival."""
    leaves: PositiveInt | None = None
    """The first step that it misses."""
    training: SiteTraining | None = None
    """Its own values for any of the keys under `training`, apart from `rounds`.

    They hold at all its steps, unless it gives other values under its own `later`.
    """

    @property
    def external(self) -> bool:
        """Whether it is only scored."""
        return self.role == "external"

    def present(self, step: int) -> bool:
        """Say whether it takes part in the rounds of a step."""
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
    """Shuffles the order of the classes, unless the scenario has an `order_seed` of its own."""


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
    order_seed: NonNegativeInt | None = None
    """Shuffles which class arrives at which step. Every site keeps the classes that it brings."""
    sites: Annotated[dict[Name, Site] | Population, BeforeValidator(_either_form)]

    @property
    def named_sites(self) -> dict[str, Site]:
        """The sites as they are written, external ones included. The short form has none."""
        return {} if isinstance(self.sites, Population) else self.sites

    @property
    def external_sites(self) -> dict[str, Site]:
        """The sites that never take part."""
        return {name: site for name, site in self.named_sites.items() if site.external}

    @property
    def own_data(self) -> dict[str, Data]:
        """The data of each site that has some of its own."""
        return {name: site.data for name, site in self.named_sites.items() if site.data}

    @property
    def own_training(self) -> dict[str, SiteTraining]:
        """The training keys of each site that has some of its own."""
        sites = {} if isinstance(self.sites, Population) else self.sites
        return {name: site.training for name, site in sites.items() if site.training}

    def at_site(self, name: str) -> "Scenario":
        """Return the scenario as one site works by it, with that site's own training keys."""
        if not (own := self.own_training.get(name)):
            return self
        return self.model_copy(update={"training": own.over(self.training)})

    @model_serializer(mode="wrap")
    def _without_inherited_keys(self, dump: Callable[[Any], Any]) -> Any:
        """Leave out the size and split that a site has from the scenario, so overrides reach it."""
        document = dump(self)
        for name, data in self.own_data.items() if "sites" in document else ():
            keys = document["sites"][name]["data"]
            keys.pop("image_size", None)
            own = {key for key, value in data.split if value != getattr(self.data.split, key)}
            if split := {key: value for key, value in keys.pop("split", {}).items() if key in own}:
                keys["split"] = split
        return document

    def to_yaml(self) -> str:
        """Every key with its value, defaults included."""
        return as_yaml(self.model_dump(mode="json"))


def with_site_data_completed(document: dict[str, Any]) -> dict[str, Any]:
    """Give each site's `data` the scenario's keys. If all have some, the scenario needs none."""
    sites, shared = document.get("sites"), document.get("data") or {}
    if not (isinstance(sites, dict) and isinstance(shared, dict)):
        return document
    own = {
        name: _completed(site["data"], shared)
        for name, site in sites.items()
        if isinstance(site, dict) and isinstance(site.get("data"), dict)
    }
    if not own:
        return document
    everywhere = len(own) == len(sites)
    first = own[min(own, key=lambda name: sites[name].get("role") == "external")]
    if everywhere and shared.get("format") in (None, first.get("format")):
        shared = {key: value for key, value in first.items() if key != "split"} | shared
    default = Data.model_fields["image_size"].default
    for name, data in own.items():
        if str(data.get("image_size", default)) != str(shared.get("image_size", default)):
            cause = "must be the same at every site, so give it as data.image_size"
            raise ValueError(f"sites.{name}.data.image_size: {cause}")
        if folds_in(data) != folds_in(shared):
            cause = "the folds must be the same at every site, so give them in data.split"
            raise ValueError(f"sites.{name}.data.split: {cause}")
    completed = {name: sites[name] | {"data": data} for name, data in own.items()}
    return document | {"data": shared, "sites": sites | completed}


def folds_in(data: Any) -> tuple[Any, Any]:
    """Read `split.folds` and `split.fold` from the keys of `data`, before they are validated."""
    split = data.get("split") if isinstance(data, dict) else None
    return (split.get("folds"), split.get("fold")) if isinstance(split, dict) else (None, None)


def _completed(own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """A site of another format takes only the scenario's size and split."""
    alike = own.get("format", shared.get("format")) == shared.get("format")
    inherited = {key: shared[key] for key in shared if alike or key in ("image_size", "split")}
    splits = inherited.get("split"), own.get("split")
    if isinstance(splits[0], dict) and isinstance(splits[1], dict):
        own = own | {"split": splits[0] | splits[1]}
    return copy.deepcopy(inherited) | own
