"""What only the files themselves can tell: whether they open, what masks show, which are copies."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold
from fedcss.data.masks import VOID
from fedcss.data.partition import Holdings
from fedcss.data.source import Item, Source, readable_digest

Shown = list[str]


def inspect(source: Source, task: Task, item: Item) -> Shown:
    """Decode an item's files, and return the classes that it shows."""
    width, height = source.image(item).size
    if task == "classification":
        return list(item.classes)
    masks = source.read_masks(item)
    for at, mask in enumerate(masks.values()):
        if mask.shape != (height, width):
            path = item.files[1 + item.masked.index(list(masks)[at]) if item.masked else 1]
            sizes = f"{mask.shape[1]} x {mask.shape[0]}, but its image {width} x {height}"
            raise InputError(f"{path}: the mask measures {sizes}")
    return [name for name, mask in masks.items() if name != VOID and mask.any()]


def respelt(items: Sequence[Item], wanted: Iterable[str]) -> tuple[list[Item], list[str]]:
    """Spell each class in one way, as wanted or else as most often, and say what changed."""
    counts = Counter(name for item in items for name in item.classes)
    spellings = {
        fold(name): name for name in (*sorted(counts, key=lambda n: (counts[n], n)), *wanted)
    }
    changed = {name: spellings[fold(name)] for name in counts if spellings[fold(name)] != name}
    if not changed:
        return list(items), []
    spelt = [
        replace(item, classes=tuple(dict.fromkeys(changed.get(c, c) for c in item.classes)))
        for item in items
    ]
    return spelt, [f"the class '{old}' is read as '{new}'" for old, new in changed.items()]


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


def places(holdings: Mapping[str, Holdings]) -> dict[str, tuple[str, str]]:
    """By item id: its site and its part."""
    return {
        item.id: (site, part)
        for site, held in holdings.items()
        for part, items in held.items.items()
        for item in items
    }


def loose_ends(holdings: Mapping[str, Holdings]) -> Iterator[str]:
    """Groups that several sites share, and training images that are never used."""
    counts = Counter(
        group
        for held in holdings.values()
        for group in {item.group for items in held.items.values() for item in items}
    )
    if shared := sorted(group for group, count in counts.items() if count > 1):
        yield f"groups with images at several sites: {len(shared)}, such as {shared[0]}"
    arriving = {name for held in holdings.values() for one in held.deliveries for name in one.items}
    idle = [i for held in holdings.values() for i in held.items["train"] if i.id not in arriving]
    if classes := Counter(name for item in idle for name in item.classes or ("no class",)):
        listed = ", ".join(f"{name!r} {count}" for name, count in classes.most_common(8))
        yield f"training images that no arrival of their site brings: {len(idle)} ({listed})"
