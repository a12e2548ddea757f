"""Joining groups that share a picture, so that no split can part them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fedcss.data.likeness import Links
from fedcss.data.source import Item

ALWAYS_JOINED = 4
"""So few images are never a crowd, however small the data set."""
PIECES = 20
"""A crowd is cut into at least this many groups."""


class Clusters:
    """Sets of item ids that grow by joining: a union-find structure."""

    def __init__(self, *links: Links) -> None:
        self._parents: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        for some in links:
            for one, other in some:
                self.join(one, other)

    def root(self, name: str) -> str:
        """The id that stands for a whole set."""
        while name in self._parents:
            name = self._parents[name]
        return name

    def size(self, name: str) -> int:
        return self._sizes.get(self.root(name), 1)

    def join(self, one: str, other: str) -> None:
        small, large = sorted((self.root(one), self.root(other)), key=self.size)
        if small != large:
            self._sizes[large] = self.size(small) + self.size(large)
            self._parents[small] = large

    def sets(self, items: Iterable[Item]) -> list[list[Item]]:
        """The items by set, without those that are alone."""
        members = defaultdict(list)
        for item in items:
            if item.id in self._parents or item.id in self._sizes:
                members[self.root(item.id)].append(item)
        return [some for some in members.values() if len(some) > 1]


def joined(items: Sequence[Item], copies: Links, similar: Links) -> list[Item]:
    """Give linked items one group, under the lowest of their groups' names.

    Groups that share a copy are always joined. Within a crowd, `similar` links are followed in
    their order only while the groups stay small.
    """
    if not (copies or similar):
        return list(items)
    first: dict[str, str] = {}
    given = [(first.setdefault(item.group, item.id), item.id) for item in items]
    limits = {
        item.id: len(crowd) // PIECES
        for crowd in crowds(items, Clusters(given, copies, similar).sets(items))
        for item in crowd
    }
    clusters = Clusters(given, copies)
    for one, other in similar:
        if clusters.size(one) + clusters.size(other) <= limits.get(one, len(items)):
            clusters.join(one, other)
    names: dict[str, str] = {}
    for members in clusters.sets(items):
        names |= dict.fromkeys((item.group for item in members), min(i.group for i in members))
    return [replace(i, group=names[i.group]) if i.group in names else i for i in items]


def crowds(items: Sequence[Item], sets: Iterable[list[Item]]) -> list[list[Item]]:
    """The sets that are too large to be kept together.

    A set that holds most of a class leaves none of it for either training or testing. That is
    the truth about a rare class, but if it goes for half of the data, no study is left.
    """

    def by_class(some: Iterable[Item]) -> Counter[str]:
        return Counter(name for item in some for name in item.classes or ("",))

    totals = by_class(items)
    large = [
        members
        for members in sets
        if len(members) > ALWAYS_JOINED
        and any(2 * count > totals[name] for name, count in by_class(members).items())
    ]
    return large if 2 * sum(map(len, large)) >= len(items) else []
