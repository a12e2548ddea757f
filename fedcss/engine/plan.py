"""A scenario made concrete: its steps, its sites, and what each of them holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fedcss.core.payloads import WEIGHTS
from fedcss.core.seeds import digest
from fedcss.data.combined import combine
from fedcss.data.partition import ClientData
from fedcss.data.source import Item, Source, readable_digest, source_of
from fedcss.data.view import Example, View, training_view
from fedcss.method.protocol import Strategy
from fedcss.method.statistics.base import FrozenMethod
from fedcss.privacy.accounting import Terms
from fedcss.privacy.min_count import releasable
from fedcss.scenario.schema import Scenario, Site
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step


class Withheld(NamedTuple):
    """A class whose statistics a site keeps to itself at one step, as it has too few groups."""

    step: int
    site: str
    label: str


def strategy_of(settings: Settings) -> Strategy:
    """Return the algorithm that a scenario's `strategy` stands for."""
    assert isinstance(settings.strategy, Strategy)
    return settings.strategy.resolved(settings)


def masks_statistics(settings: Settings) -> bool:
    """Whether sites send statistics, and the server is to see only their sum."""
    method = strategy_of(settings)
    if settings.privacy.secure_aggregation:
        return any(kind != WEIGHTS for kind in method.uploads)
    return isinstance(method, FrozenMethod) and method.counts_first(settings)


def privacy_terms(settings: Settings, steps: Sequence[Step]) -> Terms | None:
    """The noise is calibrated for a site that takes part in every round."""
    if not (dp := settings.privacy.dp):
        return None
    strategy = strategy_of(settings)
    releases = sum(strategy.rounds(settings, s) * strategy.exposures(settings, s) for s in steps)
    sampled = settings.privacy.record_dp and WEIGHTS in strategy.uploads
    return Terms(
        dp, dp.sample_rate if sampled else 1, 1 if strategy.uses_units_once() else releases
    )


def source_for(scenario: Scenario) -> Source:
    """What can read every site's images."""
    own = {site: data for site, data in scenario.own_data.items() if isinstance(data, Source)}
    return combine(source_of(scenario), own)


@dataclass(frozen=True)
class Plan:
    """The experimenter's view of a run. No client or server ever sees it."""

    scenario: Scenario
    sites: Mapping[str, Site]
    """The sites that train. If the strategy pools all images, there is only one."""
    steps: tuple[Step, ...]
    client_data: Mapping[str, ClientData]
    """Empty on a real server, which has no data."""
    unheld: int = 0
    """The images of the data that belong to no site."""
    public: tuple[Item, ...] = ()
    remarks: tuple[str, ...] = ()
    """What a user should know about how the data were read."""
    grouped: bool | None = None
    """Whether the data say which images are of one patient. A real server does not know."""
    catalogue: tuple[Item, ...] = ()
    """Every image of the data, before it is split and shared out."""
    scored_only: Mapping[str, ClientData] = field(default_factory=dict)
    """The sites that do not train: those whose images are pooled, and then the external ones."""

    @property
    def external(self) -> tuple[str, ...]:
        """The sites that never take part. Their scores are not in those of all sites."""
        return tuple(name for name in self.scored_only if name in self.scenario.external_sites)

    @property
    def scored(self) -> tuple[str, ...]:
        """The sites that score each model, with the external ones last."""
        external = self.external
        pooled = [name for name in self.scored_only if name not in external]
        return (*(pooled or self.sites), *external)

    @property
    def clients(self) -> tuple[str, ...]:
        """Every site that is ever asked anything. A site's place here is its client index."""
        return (*self.sites, *self.scored_only)

    @cached_property
    def source(self) -> Source:
        return source_for(self.scenario)

    @property
    def public_view(self) -> View:
        return View("public", self.source, tuple(Example(item, ()) for item in self.public), ())

    def arriving(self, site: str, step: Step) -> View:
        return training_view(self.source, self.client_data[site], step.index, retained=False)

    def lender(self, step: Step) -> str:
        """The site whose model an external site is scored with, if each site has its own.

        Among the sites that are present, it is the one that has had the most training images.
        """

        def images(site: str) -> int:
            so_far = (one for one in self.client_data[site].deliveries if one.step <= step.index)
            return len({name for one in so_far for name in one.items})

        return max(
            (name for name in self.sites if self.sites[name].present(step.index)), key=images
        )

    def withheld(self) -> list[Withheld]:
        """The classes that will be too small for the gate to let their statistics out.

        Under differential privacy a noisy count decides, and the true ones must not be told.
        """
        kinds = strategy_of(self.scenario).uploads
        if self.scenario.privacy.dp or not (kinds and kinds[0].per_class):
            return []
        withheld = []
        for step in self.steps:
            for site in self.client_data:
                groups = self.arriving(site, step).group_counts()
                allowed = releasable(groups, self.scenario.privacy.min_count)
                small = (name for name, count in groups.items() if count and name not in allowed)
                withheld += [Withheld(step.index, site, name) for name in small]
        return withheld

    @property
    def weights_digests(self) -> list[str]:
        """Hash the backbone's file and the whitening's, where the scenario names them."""
        model = self.scenario.model
        named = (model.file, model.whitening and model.whitening.file)
        return [readable_digest(str(path)) for path in named if path]

    @cached_property
    def data_digest(self) -> str:
        """Hash every held image with its labels, place and arrivals, and the files of weights."""
        content = self.source.content_digest
        everyone = {**self.client_data, **{name: self.scored_only[name] for name in self.external}}
        held = [
            (site, part, item.id, item.group, item.classes, item.masked, content(item))
            for site, client_data in everyone.items()
            for part, items in client_data.items.items()
            for item in items
        ]
        arrivals = [one.items for held in self.client_data.values() for one in held.deliveries]
        return digest(held, arrivals, self.public_view.digests(), self.weights_digests)
