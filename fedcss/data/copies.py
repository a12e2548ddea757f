"""What `data.duplicates` makes of copies that disagree, and of a group in two given parts."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedcss.core.labels import Task, fold
from fedcss.core.seeds import digest
from fedcss.data.source import PARTS, Item, Part, Source

Claims = Mapping[str, tuple[str, ...]]
"""By item id, the sites that select the item."""


@dataclass(frozen=True)
class Dispute:
    """Some items that the data describe in ways that cannot all be followed."""

    members: Sequence[Item]
    cause: str
    """A sentence that names two of the files and how they disagree."""
    dropped: Sequence[Item]
    """The members that `drop` leaves out."""


def disputed_copies(
    sets: Sequence[Sequence[Item]], claims: Claims, source: Source, task: Task
) -> Iterator[Dispute]:
    """Compare the copies in each set.

    If their labels or masks differ, none can be trusted. Otherwise the one in the test part stays,
    or else the one in the validation part, and at one site.
    """

    def site(item: Item) -> str:
        return " or ".join(claims[item.id][:3])

    def place(item: Item) -> Hashable:
        return given_part(item), claims[item.id], fold(item.columns.get("site", ""))

    def masks(item: Item) -> str:
        read = source.read_masks(item).items()
        return digest(
            {fold(c): np.packbits(mask).tobytes().hex() for c, mask in read if mask.any()}
        )

    for members in sets:
        if pair := _differing(members, lambda item: frozenset(map(fold, item.classes))):
            labels = (", ".join(map(repr, item.classes)) or "no class" for item in pair)
            yield Dispute(members, _cause(pair, "labelled", *labels), members)
        elif task == "segmentation" and (pair := _differing(members, masks)):
            files = " and ".join(item.files[0] for item in pair)
            yield Dispute(members, f"{files} are the same picture with different masks", members)
        elif pair := _differing(members, place):
            kept = place(max(members, key=_rank))
            if parted := _differing(members, given_part):
                cause = _cause(parted, "in", *map(given_part, parted))
            elif site(pair[0]) != site(pair[1]):
                cause = _cause(pair, "at", *map(site, pair))
            else:
                cause = _cause(pair, "at", *(i.columns.get("site") or site(i) for i in pair))
            yield Dispute(members, cause, [item for item in members if place(item) != kept])


def disputed_groups(items: Sequence[Item]) -> Iterator[Dispute]:
    """Find the groups that the data put in several parts. The held-out images are those to keep."""
    groups = defaultdict(list)
    for item in items:
        groups[item.group].append(item)
    for group, members in groups.items():
        if len(members) > 1 and (pair := _differing(members, given_part)):
            one, other = (f"{(i.files or (i.id,))[0]} is in {given_part(i)}" for i in pair)
            highest = max(map(_rank, members))
            cause = f"{one} and {other}, but both are of the group '{group}'"
            yield Dispute(members, cause, [item for item in members if _rank(item) < highest])


def given_part(item: Item) -> Part:
    """The part that the data name. Where they name none, all starts out as training."""
    return item.part or "train"


def _rank(item: Item) -> int:
    return PARTS.index(given_part(item))


def _differing(items: Sequence[Item], key: Callable[[Item], Hashable]) -> tuple[Item, Item] | None:
    first = key(items[0])
    return next(((items[0], item) for item in items[1:] if key(item) != first), None)


def _cause(pair: tuple[Item, Item], word: str, first: str, second: str) -> str:
    one, other = (item.files[0] for item in pair)
    return f"{one} is {word} {first} and {other} {word} {second}, but they are the same picture"
