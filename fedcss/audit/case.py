"""All that an audit looks at: a run's folder, and the truth about who held which image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fedcss.core.payloads import Arrays
from fedcss.core.seeds import derive_seed
from fedcss.data.partition import Holdings
from fedcss.data.source import Item, Source
from fedcss.data.view import Example, View, training_view
from fedcss.method.protocol import Strategy
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import load_arrays
from fedcss.store.run_folder import SUM, RunFolder


class Verdict(NamedTuple):
    """One test's score for one image. A higher one means "member"."""

    test: str
    site: str
    label: str
    item: Item
    member: bool
    score: float


class Sent(NamedTuple):
    """An upload, as the server received it."""

    step: Step
    sites: tuple[str, ...]
    arrays: Arrays


@dataclass(frozen=True)
class Case:
    settings: Settings
    strategy: Strategy
    steps: tuple[Step, ...]
    holdings: Mapping[str, Holdings]
    source: Source
    folder: RunFolder

    @property
    def recorded(self) -> bool:
        """Whether the run kept its uploads and the models of its earlier steps."""
        return self.folder.record(0, "").parent.is_dir()

    def arriving(self, site: str, step: Step) -> View:
        return training_view(self.source, self.holdings[site], step.index, retained=False)

    def held_out(self, site: str) -> list[Item]:
        """Drawn by group, like the training images, from the same site: the non-members."""
        return [item for part in ("test", "validation") for item in self.holdings[site].items[part]]

    def view(self, site: str, items: list[Item], step: Step) -> View:
        return View(site, self.source, tuple(Example(i, step.classes) for i in items), step.classes)

    def model_after(self, step: Step, site: str) -> Arrays | None:
        if step != self.steps[-1]:
            path = self.folder.record(step.index, "model")
            shared = path.is_file() and not self.strategy.personal(self.settings)
            return load_arrays(path) if shared else None
        own = self.folder.own_model(site)
        return load_arrays(own if own.is_file() else self.folder.model)

    def uploads(self, when: str) -> Iterator[Sent]:
        """Of the round `when` in each step, `0` or `last`. A secure sum is from all sites."""
        senders = {str(seat): (site,) for seat, site in enumerate(self.holdings)}
        for step in self.steps:
            for sender, sites in (senders | {SUM: tuple(self.holdings)}).items():
                if (path := self.folder.record(step.index, f"{sender}-{when}")).is_file():
                    yield Sent(step, sites, load_arrays(path))


def lot(group: str, purpose: str, hands: int) -> int:
    """Deals groups out at random, without a look at their membership."""
    return derive_seed(purpose, group) % hands
