"""Copies of one picture, which must never be parted by a split."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fedcss.data.source import Item, readable_digest


def copies(items: Iterable[Item]) -> list[list[Item]]:
    """The sets of items whose image files are byte for byte the same."""
    alike = defaultdict(list)
    for item in items:
        alike[readable_digest(item.files[0])].append(item)
    return [members for members in alike.values() if len(members) > 1]


def with_copies_together(items: Sequence[Item], same: Iterable[Sequence[Item]]) -> list[Item]:
    """Join the groups that share an image, so that no split can part them."""
    joined: dict[str, str] = {}

    def first(group: str) -> str:
        while group in joined:
            group = joined[group]
        return group

    for members in same:
        lowest, *others = sorted({first(item.group) for item in members})
        joined |= dict.fromkeys(others, lowest)
    return [replace(i, group=first(i.group)) if i.group in joined else i for i in items]


def straddling_given_parts(items: Iterable[Item]) -> Iterator[str]:
    firsts: dict[str, Item] = {}
    for item in items:
        if (first := firsts.setdefault(item.group, item)).part != item.part:
            yield (
                f"{first.files[0]} is in {first.part} and {item.files[0]} in {item.part}, but they "
                "are of one group or copies of one image; move one, or let fedcss make the split"
            )
