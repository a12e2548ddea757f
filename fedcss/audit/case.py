"""All that an audit looks at: a run's folder, and the truth about who held which image."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fedcss.core.labels import SERVER
from fedcss.core.payloads import MEMORY, Arrays, Payload, without
from fedcss.core.seeds import derive_seed
from fedcss.data.partition import ClientData
from fedcss.data.selection import selector
from fedcss.data.source import Item, Source
from fedcss.data.view import Example, View, training_view
from fedcss.method.extras import ExtendedServer
from fedcss.method.protocol import Strategy
from fedcss.method.records import UploadRecord
from fedcss.models.inputs import label_maps_of
from fedcss.scenario.schema import Site
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.store.arrays import load_arrays
from fedcss.store.files import read_csv
from fedcss.store.run_folder import SUM, RunFolder


class MembershipScore(NamedTuple):
    """One test's score for one image. A higher one means "member"."""

    test: str
    site: str
    label: str
    item: Item
    member: bool
    score: float
    context: Hashable = None
    """Whatever else may move the score. Only images with the same context are compared."""


class Sent(NamedTuple):
    """An upload, as the server received it."""

    step: Step
    sites: tuple[str, ...]
    arrays: Arrays


@dataclass(frozen=True)
class Case:
    """A finished run as the audit sees it: its folder, and who truly held which image.

    Every test starts from one. It gives the members and non-members at each site, the models after
    each step, and the uploads that the run has recorded.
    """

    settings: Settings
    strategy: Strategy
    steps: tuple[Step, ...]
    sites: Mapping[str, Site]
    client_data: Mapping[str, ClientData]
    source: Source
    folder: RunFolder

    @cached_property
    def recorded(self) -> bool:
        """Whether the run kept all its uploads, and the models of all its earlier steps.

        A run that release 0.1.0 began has a record only from where a later one resumed it.
        """
        kinds = {kind.name for kind in self.strategy.uploads}
        client_indices = {site: client_index for client_index, site in enumerate(self.client_data)}
        needed = {f"{step.index}-model" for step in self.steps[:-1]} | {
            f"{row['step']}-{client_indices[row['sender']]}"
            for row in self._rows("messages")
            if row["receiver"] == SERVER and row["kind"] in kinds
        }
        kept = self.folder.record(0, "").parent.glob("*.safetensors")
        return needed <= {"-".join(path.stem.split("-")[:2]) for path in kept}

    @cached_property
    def server(self) -> ExtendedServer:
        """The run's server, with the strategy's own hooks."""
        return ExtendedServer(self.strategy, self.settings)

    def payloads(self, step: Step, site: str) -> list[Payload]:
        """Read all that a site sent in the first round of a step."""
        client_index = list(self.client_data).index(site)
        return UploadRecord(self.strategy, self.folder).read(step.index, 0, client_index, site)

    def arriving(self, site: str, step: Step) -> View:
        """Return the training images that reached a site at a step: the members."""
        return training_view(self.source, self.client_data[site], step.index, retained=False)

    def held_out(self, site: str) -> list[Item]:
        """List the non-members: the site's test and validation images, split off by group."""
        return [
            item for part in ("test", "validation") for item in self.client_data[site].items[part]
        ]

    def view(self, site: str, items: list[Item], step: Step) -> View:
        """Return a view of some of a site's images, labelled for all the classes up to a step."""
        return View(site, self.source, tuple(Example(i, step.classes) for i in items), step.classes)

    def selections(self, site: str, item: Item) -> tuple[bool, ...]:
        """Whether each of the site's arrivals that select their images, say by year, fits one."""
        arrivals = self.sites[site].arrivals
        return tuple(selector(arrival.select)(item) for arrival in arrivals if arrival.select)

    def storage(self, site: str) -> Path:
        """Where the site keeps its replay."""
        return self.folder.site(list(self.client_data).index(site), site) / "shelf"

    def scored(self, model: Arrays, view: View) -> Iterator[tuple[Tensor, Tensor]]:
        """A model's scores for a view's images with their true classes, in batches."""
        classes = view.labelled
        if self.settings.task == "segmentation":
            truths = label_maps_of(view, classes)
        else:
            truths = torch.tensor([classes.index(one.classes[0]) for one in view.examples])
        for scores in self.strategy.predictor(self.settings, model, classes).scores(view):
            truth, truths = truths[: len(scores)].long(), truths[len(scores) :]
            yield scores.cpu().float().clamp_min(-1e4), truth

    def answering(self, step: Step) -> tuple[str, ...]:
        """The sites that were not absent from the first round of a step."""
        return tuple(site for site in self.client_data if (step.index, site) not in self._absent)

    def model_after(self, step: Step, site: str) -> Arrays | None:
        """Return the model that a site had after a step, or None if the run has not kept it."""
        if step != self.steps[-1]:
            path = self.folder.record(step.index, "model")
            shared = path.is_file() and not self.strategy.personal(self.settings)
            if not shared:
                return None
            model = load_arrays(path)
            return without(MEMORY, model) | self.server.personalised(model, site)
        own = self.folder.own_model(site or next(iter(self.client_data)))
        return load_arrays(own if own.is_file() else self.folder.model)

    def uploads(self, when: str) -> Iterator[Sent]:
        """Yield the uploads of one round of each step: `when` is `0` or `last`.

        A secure sum counts as one upload, from all the sites that answered.
        """
        senders = {str(client_index): (site,) for client_index, site in enumerate(self.client_data)}
        for step in self.steps:
            for sender, sites in (senders | {SUM: self.answering(step)}).items():
                if (path := self.folder.record(step.index, f"{sender}-{when}")).is_file():
                    yield Sent(step, sites, load_arrays(path))

    @cached_property
    def _absent(self) -> set[tuple[int, str]]:
        return {(int(r["step"]), r["site"]) for r in self._rows("absences") if r["round"] == "0"}

    def _rows(self, table: str) -> list[dict[str, str]]:
        return read_csv(self.folder.table(table))


def lot(group: str, purpose: str, parts: int) -> int:
    """Assign a group at random to one of `parts`, in the same way for members and others."""
    return derive_seed(purpose, group) % parts
