"""The statistics of one class that an observer can isolate, with the images behind them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from fedcss.audit.case import Case, Sent
from fedcss.core.labels import class_key
from fedcss.core.payloads import Arrays, by_class, under
from fedcss.data.source import Item
from fedcss.method.statistics.base import WHITENING, FrozenMethod
from fedcss.models.features import features_of
from fedcss.privacy.min_count import releasable
from fedcss.scenario.timeline import Step
from fedcss.stats.whitening import whiten

Observer = Literal["server", "site", "holder"]
OBSERVERS: tuple[Observer, ...] = ("server", "site", "holder")

Placed = tuple[str, Item]
"""An image with its site."""


@dataclass(frozen=True)
class Release:
    """The statistics of one class that an observer can tell apart, and the images behind them."""

    label: str
    summary: Arrays
    members: tuple[Placed, ...]

    @property
    def sites(self) -> list[str]:
        return list(dict.fromkeys(site for site, _ in self.members))

    @property
    def groups(self) -> int:
        return len({item.group for _, item in self.members})


def releases(case: Case, observer: Observer) -> list[Release]:
    """List the releases that an observer can tell apart.

    The server sees each upload, another site what each step adds, and a holder of the model the
    total. Mixtures are never summed, so every observer sees those one by one.
    """
    method = case.strategy
    assert isinstance(method, FrozenMethod)
    uploads = case.uploads("0") if case.recorded else ()
    sent = [(one.step, release) for one in uploads for release in _parts(case, one)]
    if observer == "server" or (sent and not method.uploads[0].additive):
        return [release for _, release in sent]
    if observer == "holder":
        return list(_final(case, [release for _, release in sent]))
    together = defaultdict(list)
    for step, release in sent:
        together[step, release.label].append(release)
    return [
        Release(label, method.join(r.summary for r in parts), sum((r.members for r in parts), ()))
        for (_, label), parts in together.items()
    ]


def _parts(case: Case, sent: Sent) -> Iterator[Release]:
    summaries = by_class(sent.arrays)
    for label in (label for label in sent.step.classes if class_key(label) in summaries):
        if members := _behind(case, sent.sites, sent.step, label):
            yield Release(label, summaries[class_key(label)], members)


def _final(case: Case, sent: Sequence[Release]) -> Iterator[Release]:
    """Without a record, sites that answered are taken to have sent all that min_count allows."""
    summaries = by_class(case.model_after(case.steps[-1], "") or {})
    for label in (label for label in case.steps[-1].classes if class_key(label) in summaries):
        parts = [release.members for release in sent if release.label == label]
        assumed = (_behind(case, case.answering(step), step, label) for step in case.steps)
        if members := sum(parts or assumed, ()):
            yield Release(label, summaries[class_key(label)], members)


def _behind(case: Case, sites: Sequence[str], step: Step, label: str) -> tuple[Placed, ...]:
    privacy, members = case.settings.privacy, list[Placed]()
    for view in (case.arriving(site, step) for site in sites):
        if privacy.dp or label in releasable(view.group_counts(), privacy.min_count):
            members += [(view.site, example.item) for example in view.showing(label).examples]
    return tuple(members)


@dataclass(frozen=True)
class Features:
    """The features of every image that a site holds, as the strategy computed them."""

    case: Case

    def of(self, images: Sequence[Placed]) -> Tensor:
        positions, rows = self._table
        return rows[[positions[item.id] for _, item in images]].double()

    @cached_property
    def _table(self) -> tuple[dict[str, int], Tensor]:
        case, last = self.case, self.case.steps[-1]
        ids, rows = [], []
        for site, held in case.client_data.items():
            if items := [
                i for part in held.items.values() for i in part if i.classes[0] in last.classes
            ]:
                ids += [item.id for item in items]
                rows.append(features_of(case.view(site, items, last), case.settings).cpu())
        whitening = under(WHITENING, case.model_after(last, "") or {})
        return {name: at for at, name in enumerate(ids)}, whiten(torch.cat(rows), whitening)
