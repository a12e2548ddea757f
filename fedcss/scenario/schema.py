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

from fedcss.scenario.options import Fraction, Name, Names, Options
from fedcss.scenario.settings import AnyData, Data, Settings
from fedcss.scenario.site_training import SiteTraining


class Arrival(Options):
    """Labelled images of some classes reach a site."""

    step: Annotated[int, Field(ge=0, le=1000)]
    """The step at which the images arrive, counted from 0."""
    classes: Names
    """The classes that the images are labelled for. Any other lesion looks like background."""
    retain: bool | None = None
    """Whether these images stay after their step. By default, as the scenario's `retain` says."""
    select: dict[str, Names] = Field(default_factory=dict)
    """Limits the arrival to the site's images with these column values, as in `{year: 2020}`."""


def _one_complaint(value: Any, validate: Handler) -> Any:
    try:
        return validate(value)
    except ValueError:
        raise ValueError("expected a fraction from 0 to 1, or one for each class") from None


class Site(Options):
    """One hospital: the images that it holds, and the steps at which they arrive."""

    role: Literal["member", "external"] = "member"
    """A `member` trains. An `external` site never does: all its images are test images.

    It is scored after each step under its own name, and is not part of the score `all`.
    """
    data: AnyData | None = None
    """The site's own data, in place of a part of the scenario's.

    Unless it names another format, it has the keys of the scenario's `data` too. A `split` in it
    changes the split for this site alone.
    """
    select: dict[str, Names] = Field(default_factory=dict)
    """The site holds the images with these values in these columns, as in `{source: [A, B]}`."""
    share: Annotated[Fraction | dict[Name, Fraction] | None, WrapValidator(_one_complaint)] = None
    """The share of the selected images that the site holds: one number, or one for each class."""
    arrivals: tuple[Arrival, ...] = ()
    """A list of the times at which labelled images reach the site."""
    joins: NonNegativeInt | None = None
    """The site's first step in the federation. By default, that of its first arrival."""
    leaves: PositiveInt | None = None
    """The first step that the site misses. By default it stays to the end."""
    training: SiteTraining | None = None
    """The site's own values for any of the keys under `training`, apart from `rounds`.

    They hold at all its steps, unless it gives other values under its own `later`.
    """

    @property
    def external(self) -> bool:
        """Whether it is only scored."""
        return self.role == "external"

    def present(self, step: int) -> bool:
        """Say whether it takes part in the rounds of a step."""
        firsts = [one.step for one in self.arrivals] if self.joins is None else [self.joins]
        has_joined = any(first <= step for first in firsts)
        return has_joined and (self.leaves is None or step < self.leaves)


class Population(Options):
    """The short form of `sites`: many sites that share the data and follow one protocol."""

    count: Annotated[int, Field(ge=1, le=10_000)]
    """The number of sites."""
    partition: Literal["iid", "dirichlet"] = "iid"
    """Whether each class is spread evenly over the sites, or by shares from a Dirichlet draw."""
    alpha: PositiveFloat = 0.5
    """The concentration of a Dirichlet partition. The lower it is, the more the sites differ."""
    protocol: Annotated[str, Field(pattern=r"^[1-9]\d*-[1-9]\d*$")] | None = None
    """How classes arrive: `3-1` means three at step 0, then one a step. By default, all at once."""
    classes: Names | None = None
    """The classes that arrive, in their order. By default, all of the data's."""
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
    """Whether training images stay at their site after their step.

    Strategies that send statistics read each arrival only once in any case.
    """
    labelling: Literal["overlapped", "disjoint"] = "overlapped"
    """When a frame arrives in segmentation, if it also shows a class of a later step.

    With `overlapped` it arrives now, with that class as background. With `disjoint` it waits until
    that class arrives.
    """
    order_seed: NonNegativeInt | None = None
    """A seed that shuffles which class arrives at which step. Sites keep their own classes."""
    sites: Annotated[dict[Name, Site] | Population, BeforeValidator(_either_form)]
    """The hospitals, each under its name, or many alike in the short form `{count: 5}`."""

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
        return without_inherited_keys(dump(self), self)


def without_inherited_keys(document: dict[str, Any], scenario: Scenario) -> dict[str, Any]:
    """Leave out the size and split that a site has from the scenario, so overrides reach it."""
    for name, data in scenario.own_data.items() if "sites" in document else ():
        keys = document["sites"][name]["data"]
        keys.pop("image_size", None)
        own = {key for key, value in data.split if value != getattr(scenario.data.split, key)}
        if split := {key: value for key, value in keys.pop("split", {}).items() if key in own}:
            keys["split"] = split
    return document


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
