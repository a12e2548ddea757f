"""Membership tests on models: a member's loss is lower, in itself and than without it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fedcss.audit.case import Case, Verdict, lot
from fedcss.audit.releases import Observer
from fedcss.core.labels import BACKGROUND, IGNORE
from fedcss.core.payloads import WEIGHTS, Arrays, Payload
from fedcss.data.partition import Holdings
from fedcss.data.source import Item
from fedcss.method.pixels import label_maps_of
from fedcss.method.replay.memory import RECORD, read_record
from fedcss.scenario.timeline import Step

MOST_PER_CLASS = 300
"""Members, and non-members, of one class at one site."""
REFERENCES = 2


def halved(holdings: Holdings, number: int) -> Holdings:
    """What a reference run trains on. Each group is missing from one of the two."""
    kept = tuple(i for i in holdings.items["train"] if lot(i.group, "half", REFERENCES) != number)
    return replace(holdings, items={**holdings.items, "train": kept})


@dataclass(frozen=True)
class LossTests:
    case: Case
    references: Sequence[Case]
    """Runs of the whole scenario, replay included, on `halved` holdings."""
    known: dict[tuple[object, ...], Tensor | None] = field(default_factory=dict)

    def verdicts(self, observer: Observer) -> Iterator[Verdict]:
        case = self.case
        if observer == "server" and not case.settings.privacy.secure_aggregation:
            for step, site, model in self._uploaded():
                yield from self._judge(step, site, self._losses(case, model, step, site))
            return
        for step in case.steps[-1:] if observer == "holder" else case.steps:
            for site in case.holdings:
                yield from self._judge(step, site, self._after(case, step, site))

    def _uploaded(self) -> Iterator[tuple[Step, str, Arrays]]:
        """The model that each site's own uploads amount to, at each step."""
        case = self.case
        if WEIGHTS in case.strategy.sends(case.settings):
            for step, (site,), arrays in case.uploads("last"):
                base = case.model_after(step, site) or case.model_after(case.steps[-1], site) or {}
                yield step, site, base | arrays
            return
        server, models = case.strategy.server(case.settings), dict[str, Arrays]()
        for step, (site,), arrays in case.uploads("0"):
            models[site] = server.aggregate(models.get(site, {}), [Payload("", arrays)], step, 0)
            yield step, site, models[site]

    def _judge(self, step: Step, site: str, losses: Tensor | None) -> Iterator[Verdict]:
        if losses is None:
            return
        candidates, items = self._candidates(step, site), self._items(step, site)
        scores = {"loss threshold": -losses}
        without = [self._after(reference, step, site) for reference in self.references]
        if without and all(one is not None for one in without):
            lacking = torch.tensor([lot(item.group, "half", REFERENCES) for item in items])
            outside = torch.stack([one for one in without if one is not None]).gather(
                0, lacking[None]
            )[0]
            scores["reference models"] = outside - losses
        sources, positions = (
            self._sources(step, site),
            {item.id: at for at, item in enumerate(items)},
        )
        for test, values in scores.items():
            for label, item, member in candidates:
                verdict = Verdict(
                    f"{test}, step {step.index}",
                    site,
                    label,
                    item,
                    member,
                    values[positions[item.id]].item(),
                )
                yield verdict
                if sources and (item.id in sources or not member):
                    yield verdict._replace(test=f"{verdict.test}: sources of replay")

    def _candidates(self, step: Step, site: str) -> list[tuple[str, Item, bool]]:
        """Each with a class that it shows, and whether it had arrived by then."""
        case, sources = self.case, self._sources(step, site)
        views = [case.arriving(site, earlier) for earlier in case.steps[: step.index + 1]]
        candidates = []
        for label in (label for label in step.classes if label != BACKGROUND):
            members = {
                one.item.id: one.item for view in views for one in view.showing(label).examples
            }
            others = [item for item in case.held_out(site) if label in item.classes]
            for member, items in ((True, members.values()), (False, others)) if members else ():
                drawn = sorted(
                    items, key=lambda i: (i.id not in sources, lot(i.group, "order", 2**30))
                )
                candidates += [(label, item, member) for item in drawn[:MOST_PER_CLASS]]
        return candidates

    def _items(self, step: Step, site: str) -> list[Item]:
        return list({item.id: item for _, item, _ in self._candidates(step, site)}.values())

    def _sources(self, step: Step, site: str) -> set[str]:
        """The images that the site has imitated before a step, and so is still learning from."""
        shelf = self.case.folder.site(list(self.case.holdings).index(site), site) / "shelf"
        paths = (shelf / RECORD.format(index) for index in range(step.index))
        return {name for path in paths if path.is_file() for name in read_record(path)["sources"]}

    def _after(self, run: Case, step: Step, site: str) -> Tensor | None:
        if (key := (run.folder, step, site)) not in self.known:
            model = run.model_after(step, site)
            self.known[key] = self._losses(run, model, step, site) if model else None
        return self.known[key]

    def _losses(self, run: Case, model: Arrays, step: Step, site: str) -> Tensor | None:
        if not (view := self.case.view(site, self._items(step, site), step)):
            return None
        if run.settings.task == "segmentation":
            truths = label_maps_of(view, step.classes)
        else:
            truths = torch.tensor([step.classes.index(one.classes[0]) for one in view.examples])
        losses = []
        for scores in run.strategy.predictor(run.settings, model, step.classes).scores(view):
            truth, truths = truths[: len(scores)].long(), truths[len(scores) :]
            losses.append(surprise(scores.cpu().float().clamp_min(-1e4), truth))
        return torch.cat(losses)


def surprise(scores: Tensor, truth: Tensor) -> Tensor:
    """For each image: the mean loss of its pixels, or the log odds against its class."""
    if scores.dim() > 2:
        return F.cross_entropy(scores, truth, ignore_index=IGNORE, reduction="none").mean((1, 2))
    rivals = scores.scatter(1, truth[:, None], -1e4).logsumexp(1)
    return rivals - scores.gather(1, truth[:, None])[:, 0]
