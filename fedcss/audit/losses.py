"""Membership tests on models: a member's loss is lower, in itself and than without it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.audit.candidates import Candidate, arrived, replayed
from fedcss.audit.case import Case, MembershipScore, lot
from fedcss.audit.releases import Observer
from fedcss.core.labels import IGNORE
from fedcss.core.payloads import WEIGHTS, Arrays
from fedcss.data.partition import ClientData
from fedcss.data.source import Item
from fedcss.scenario.timeline import Step

REFERENCES = 2


def halved(client_data: ClientData, number: int) -> ClientData:
    """Return the data of one of the two reference runs. Each group is missing from one of them."""
    kept = tuple(
        i for i in client_data.items["train"] if lot(i.group, "half", REFERENCES) != number
    )
    return replace(client_data, items={**client_data.items, "train": kept})


@dataclass(frozen=True)
class LossTests:
    """Membership tests on a model, which tends to have a lower loss on its training images."""

    case: Case
    references: Sequence[Case]
    """Runs of the whole scenario, replay included, on `halved` training sets."""
    known: dict[tuple[object, ...], Tensor | None] = field(default_factory=dict)

    def membership_scores(self, observer: Observer) -> Iterator[MembershipScore]:
        case = self.case
        if observer == "server" and not case.settings.privacy.secure_aggregation:
            for step, site, model in self._uploaded():
                yield from self._judge(step, site, self._losses(case, model, step, site))
            return
        for step in case.steps[-1:] if observer == "holder" else case.steps:
            for site in case.client_data:
                yield from self._judge(step, site, self._after(case, step, site))

    def _uploaded(self) -> Iterator[tuple[Step, str, Arrays]]:
        """The model that each site's own uploads amount to, at each step."""
        case = self.case
        if WEIGHTS in case.strategy.uploads:
            for step, (site,), arrays in case.uploads("last"):
                base = case.model_after(step, site) or case.model_after(case.steps[-1], site) or {}
                yield step, site, base | arrays
            return
        models: dict[str, Arrays] = {}
        for step, (site,), _ in case.uploads("0"):
            payloads = case.payloads(step, site)
            models[site] = case.server.aggregate(models.get(site, {}), payloads, step, 0)
            yield step, site, models[site]

    def _judge(self, step: Step, site: str, losses: Tensor | None) -> Iterator[MembershipScore]:
        if losses is None:
            return
        items, scores = self._items(step, site), {"loss threshold": -losses}
        without = [self._after(reference, step, site) for reference in self.references]
        if without and all(one is not None for one in without):
            lacking = torch.tensor([lot(item.group, "half", REFERENCES) for item in items])
            outside = torch.stack([one for one in without if one is not None])
            scores["reference models"] = outside.gather(0, lacking[None])[0] - losses
        for test, values in scores.items():
            by_id = {item.id: score for item, score in zip(items, values.tolist(), strict=True)}
            for suffix, candidates in self._candidates[step.index, site].items():
                name = f"{test}, step {step.index}{suffix}"
                for label, item, member, context in candidates:
                    yield MembershipScore(name, site, label, item, member, by_id[item.id], context)

    @cached_property
    def _candidates(self) -> dict[tuple[int, str], dict[str, list[Candidate]]]:
        """By step and site, and then by how the name of their test ends."""
        found = {}
        for site in self.case.client_data:
            sources: list[Candidate] = []
            for step in self.case.steps:
                everyone = arrived(self.case, step, site)
                found[step.index, site] = {"": everyone, ": sources of replay": sources}
                sources = [*sources, *replayed(self.case, step, site)]
        return found

    def _items(self, step: Step, site: str) -> list[Item]:
        candidates = self._candidates[step.index, site].values()
        return list({one.item.id: one.item for some in candidates for one in some}.values())

    def _after(self, run: Case, step: Step, site: str) -> Tensor | None:
        if (key := (run.folder, step, site)) not in self.known:
            model = run.model_after(step, site)
            self.known[key] = self._losses(run, model, step, site) if model else None
        return self.known[key]

    def _losses(self, run: Case, model: Arrays, step: Step, site: str) -> Tensor | None:
        if not (view := self.case.view(site, self._items(step, site), step)):
            return None
        return torch.cat([surprise(*batch) for batch in run.scored(model, view)])


def surprise(scores: Tensor, truth: Tensor) -> Tensor:
    """Return, for each image, the mean loss of its pixels or the log odds against its class."""
    if scores.dim() > 2:
        return F.cross_entropy(scores, truth, ignore_index=IGNORE, reduction="none").mean((1, 2))
    rivals = scores.scatter(1, truth[:, None], -1e4).logsumexp(1)
    return rivals - scores.gather(1, truth[:, None])[:, 0]
