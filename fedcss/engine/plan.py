"""A scenario made concrete: its steps, its sites, and what each of them holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fedcss.core.seeds import digest, file_digest
from fedcss.data.partition import Holdings
from fedcss.data.source import Source
from fedcss.data.view import View, training_view
from fedcss.method.protocol import Strategy
from fedcss.privacy.min_count import releasable
from fedcss.scenario.schema import Scenario, Site
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step


class Withheld(NamedTuple):
    step: int
    site: str
    label: str


def strategy_of(settings: Settings) -> Strategy:
    assert isinstance(settings.strategy, Strategy)
    return settings.strategy


def source_of(settings: Settings) -> Source:
    assert isinstance(settings.data, Source)
    return settings.data


@dataclass(frozen=True)
class Plan:
    """The experimenter's view of a run. Neither half of a strategy ever sees it."""

    scenario: Scenario
    sites: Mapping[str, Site]
    steps: tuple[Step, ...]
    holdings: Mapping[str, Holdings]
    """Empty on a real server, which has no data."""
    unheld: int = 0
    """The images of the data that belong to no site."""

    def arriving(self, site: str, step: Step) -> View:
        source = source_of(self.scenario)
        return training_view(source, self.holdings[site], step.index, retained=False)

    def withheld(self) -> list[Withheld]:
        """The classes that will be too small for the gate to let their statistics out."""
        if not any(kind.per_class for kind in strategy_of(self.scenario).uploads):
            return []
        withheld = []
        for step in self.steps:
            for site in self.holdings:
                groups = self.arriving(site, step).group_counts()
                allowed = releasable(groups, self.scenario.privacy.min_count)
                small = (name for name, count in groups.items() if count and name not in allowed)
                withheld += [Withheld(step.index, site, name) for name in small]
        return withheld

    @cached_property
    def data_digest(self) -> str:
        """Covers every held image, its labels and its place, and a weights file if one is used."""
        source, weights = source_of(self.scenario), self.scenario.model.file
        held = [
            (site, part, item.id, item.group, item.classes, source.content_digest(item))
            for site, holdings in self.holdings.items()
            for part, items in holdings.items.items()
            for item in items
        ]
        return digest(held, weights and file_digest(weights))
