"""Seeded, stratified ways to deal out whole groups of images."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from fedcss.core.seeds import derive_seed
from fedcss.data.source import Item
from fedcss.scenario.settings import Split

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = ("train", "validation", "test")


def deal(
    items: Iterable[Item], shares: Callable[[str], Sequence[float]], seed: int
) -> dict[str, int]:
    """Give each group to one of several hands, so that every class is divided as `shares` says.

    Groups are sorted by their classes, rarest first, and shuffled among equals. Each then goes to
    the hand that is furthest behind its share of the images so far. A group's own size has no say,
    or large groups would collect in the largest hand.
    """
    sizes: Counter[str] = Counter()
    classes: dict[str, set[str]] = defaultdict(set)
    for item in items:
        sizes[item.group] += 1
        classes[item.group].update(item.classes)
    frequency = Counter(name for names in classes.values() for name in names)
    strata = {
        group: sorted(names, key=lambda name: (frequency[name], name))
        for group, names in classes.items()
    }
    groups = sorted(sizes)
    shuffled = [groups[at] for at in np.random.default_rng(seed).permutation(len(groups))]
    due = {name: np.asarray(shares(name)) for name in frequency}
    hands = {}
    behind = np.zeros(max(map(len, due.values()), default=0))
    for group in sorted(shuffled, key=strata.__getitem__):
        share = due[strata[group][0]]
        hands[group] = hand = int(np.where(share > 0, behind + share, -np.inf).argmax())
        behind += share * sizes[group]
        behind[hand] -= sizes[group]
    return hands


def split_groups(items: Sequence[Item], split: Split) -> dict[str, Part]:
    """The part that each group belongs to. It depends on neither the sites nor the arrivals.

    The test part is set aside first, so that it stays the same whatever the validation share.
    """
    tested = deal(items, lambda _: (1 - split.test, split.test), derive_seed(split.seed, "test"))
    rest = [item for item in items if not tested[item.group]]
    share = split.validation / (1 - split.test)
    hands = deal(rest, lambda _: (1 - share, share), derive_seed(split.seed, "validation"))
    return {group: PARTS[hands[group]] if group in hands else "test" for group in tested}
