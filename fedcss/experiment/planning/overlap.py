"""Finding the images of one collection that another holds too, so that they are not unseen."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from fedcss.core.labels import Task
from fedcss.data.likeness import compare
from fedcss.data.source import Item, Source
from fedcss.experiment.planning.survey import Survey
from fedcss.experiment.planning.survey_cache import remembered

Relation = Literal["a copy of", "nearly the same picture as", "of the same group as"]


class Overlap(NamedTuple):
    """An image that was meant to be unseen, and the seen one that it is related to."""

    item: Item
    relation: Relation
    twin: Item

    def __str__(self) -> str:
        one, other = (item.files[0] if item.files else item.id for item in (self.item, self.twin))
        return one if one == other else f"{one} is {self.relation} {other}"


@dataclass(frozen=True)
class Collection:
    """Some images, with what reads them and what their surveys have shown."""

    items: Sequence[Item]
    source: Source
    surveys: Mapping[str, Survey]
    """The survey of each `origin` among the items."""

    @cached_property
    def prints(self) -> dict[str, np.void]:
        """The fingerprint of each item that has an image file, by id."""
        known = {
            item.id: row
            for one in self.surveys.values()
            for item, row in zip(one.items, one.fingerprints, strict=False)
        }
        return {item.id: known[item.id] for item in self.items if item.id in known}

    def content(self, item: Item) -> Hashable:
        """A value that is the same for exact copies."""
        if item.id in self.prints:
            return bytes(self.prints[item.id]["digest"])
        return self.source.content_digest(item)

    def group(self, item: Item) -> Hashable:
        """The names of groups mean the same only within one data set."""
        return self.surveys[item.origin].key, item.group.removeprefix(f"{item.origin}/")


def overlaps(unseen: Collection, seen: Collection, task: Task) -> list[Overlap]:
    """Give the closest relation of each unseen image that has one."""
    contents = {seen.content(item): item for item in seen.items}
    groups = {seen.group(item): item for item in seen.items}
    recompressed, similar = _lookalikes(unseen, seen, task)
    found = []
    for item in unseen.items:
        content = unseen.content(item)
        if twin := contents.get(content) or recompressed.get(content):
            found.append(Overlap(item, "a copy of", twin))
        elif twin := groups.get(unseen.group(item)):
            found.append(Overlap(item, "of the same group as", twin))
        elif twin := similar.get(content):
            found.append(Overlap(item, "nearly the same picture as", twin))
    return found


def _lookalikes(unseen: Collection, seen: Collection, task: Task) -> list[dict[Hashable, Item]]:
    """By the content of an unseen image, its seen twin: saved again with loss, and similar."""
    if not (unseen.prints and seen.prints):
        return [{}, {}]
    rows = [(one, item) for one in (seen, unseen) for item in one.items if item.id in one.prints]
    prints = np.array([one.prints[item.id] for one, item in rows])

    def decode(numbered: Item) -> Image.Image:
        one, item = rows[int(numbered.id)]
        return one.source.image(item)

    numbered = [replace(item, id=str(at)) for at, (_, item) in enumerate(rows)]
    key = "overlap", prints["digest"].tobytes().hex()
    pairs = remembered(key, lambda: compare(numbered, prints, task, decode))
    return [
        {
            unseen.content(rows[later][1]): rows[earlier][1]
            for earlier, later in np.sort(pairs[kind]).tolist()
            if earlier < len(seen.prints) <= later
        }
        for kind in ("recompressed", "similar")
    ]
