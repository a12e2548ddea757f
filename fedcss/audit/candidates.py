"""The images that a test on a model looks at: members and non-members, drawn by one rule."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedcss.audit.case import Case, lot
from fedcss.core.payloads import Arrays
from fedcss.data.source import Item
from fedcss.data.view import View
from fedcss.metrics.confusion import confusion_matrix, iou
from fedcss.replay.buffer import RECORD, read_record
from fedcss.scenario.timeline import Step

MOST_GROUPS = 300
"""The most groups of members, and of non-members, with the same classes at one site."""
MOST_PER_GROUP = 16


class Candidate(NamedTuple):
    """One image that a membership test scores for one class, and whether it was trained on."""

    label: str
    item: Item
    member: bool
    context: Hashable
    """Whatever else may move the score. Only images with the same context are compared."""


def arrived(case: Case, step: Step, site: str) -> list[Candidate]:
    """List the site's training images up to a step, and its held-out images of the same classes."""
    views = [case.arriving(site, earlier) for earlier in case.steps[: step.index + 1]]
    examples = [example for view in views for example in view.examples if example.classes]
    labels = {label for example in examples for label in example.classes}
    members = list({example.item.id: example.item for example in examples}.values())
    others = [item for item in case.held_out(site) if labels.intersection(item.classes)]
    return [
        Candidate(label, item, member, case.selections(site, item))
        for member, items in ((True, members), (False, others))
        for item in _drawn(items)
        for label in item.classes
        if label in labels
    ]


def replayed(case: Case, step: Step, site: str) -> Iterator[Candidate]:
    """The site's sources of replay at a step, and non-members that score as well as they do.

    Sources are those with the highest IoU, so they would stand out even if nothing leaked. Their
    controls are the held-out images that reach the IoU of the best image that was not picked.
    Under differential privacy sources are picked by chance, and any held-out image will do.
    """
    path = case.storage(site) / RECORD.format(step.index)
    if not (path.is_file() and (model := case.model_after(step, site))):
        return
    for label, picked in read_record(path)["selected"].items():
        members = [one.item for one in case.arriving(site, step).showing(label).examples]
        others = [item for item in case.held_out(site) if label in item.classes]
        if not case.settings.privacy.record_dp:
            rest = [item for item in members if item.id not in picked]
            bar = max(_ious(case, model, case.view(site, rest, step), label), default=0)
            scores = _ious(case, model, case.view(site, others, step), label)
            others = [item for item, score in zip(others, scores, strict=True) if score >= bar]
        sources = [item for item in members if item.id in picked]
        for member, items in ((True, sources), (False, others)):
            for item in _drawn(items):
                context = step.index, label, case.selections(site, item)
                yield Candidate(label, item, member, context)


def _drawn(items: Sequence[Item]) -> list[Item]:
    """At random and by whole groups, so that a limit changes nothing but the number of units."""
    groups = defaultdict(list)
    for item in sorted(items, key=lambda item: lot(item.id, "order", 2**30)):
        groups[item.group].append(item)
    alike = defaultdict(list)
    for name in sorted(groups, key=lambda name: lot(name, "order", 2**30)):
        images = groups[name][:MOST_PER_GROUP]
        alike[frozenset(label for item in images for label in item.classes)].append(images)
    return [item for some in alike.values() for images in some[:MOST_GROUPS] for item in images]


def _ious(case: Case, model: Arrays, view: View, label: str) -> list[float]:
    """Of one class in each image. It is 0 where resizing has left nothing of the class."""
    if not view:
        return []
    count, at = len(view.labelled), view.labelled.index(label)
    ious = [
        iou(confusion_matrix(truth.numpy(), guess.numpy(), count))[at]
        for scores, truths in case.scored(model, view)
        for truth, guess in zip(truths, scores.argmax(1), strict=True)
    ]
    return list(np.nan_to_num(ious))
