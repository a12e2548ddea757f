"""Seeded ways to deal out whole groups of images: stratified, or each group by itself."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

import numpy as np

from fedcss.core.labels import fold
from fedcss.core.seeds import derive_seed
from fedcss.data.source import Item, Part
from fedcss.scenario.settings import Split

HEALTHY = ""
"""The stratum of images that show no class."""
LOTS = 2**40


Shares = Callable[[str], Sequence[float]]
"""Given a class, the share of its images that each hand is due."""


def assign(items: Iterable[Item], shares: Shares, seed: int) -> dict[str, int]:
    """Give each group to one of several hands, so that every class is divided as `shares` says.

    Groups are sorted by their classes, rarest first, and shuffled among equals. Each then goes to
    the hand that is furthest behind its share of the images so far. A group's own size has no say,
    or large groups would collect in the largest hand.
    """
    sizes: Counter[str] = Counter()
    classes: dict[str, set[str]] = defaultdict(set)
    for item in items:
        sizes[item.group] += 1
        classes[item.group].update(item.classes or (HEALTHY,))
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


def draw(items: Iterable[Item], shares: Shares, seed: int) -> dict[str, int]:
    """Give each group to a hand by a hash of its own name, with the odds of its own classes.

    No group has a say in where another goes, as differential privacy needs. In return the shares
    hold only on average.
    """
    classes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for item in items:
        classes[item.origin, item.group].update(item.classes or (HEALTHY,))

    @cache
    def bounds(names: frozenset[str]) -> list[float]:
        return list(accumulate(np.mean([shares(name) for name in sorted(names)], axis=0)))

    hands = {}
    for (origin, group), names in classes.items():
        ends = bounds(frozenset(names))
        lot = derive_seed(seed, fold(group.removeprefix(f"{origin}/"))) % LOTS / LOTS
        hands[group] = bisect_right(ends, lot * ends[-1])
    return hands


def folds_of(items: Sequence[Item], split: Split, *, alone: bool = False) -> dict[str, int]:
    """The fold in which each group is tested, if the split has `folds`."""
    if not split.folds:
        return {}
    return _deal(items, [1 / split.folds] * split.folds, derive_seed(split.seed, "folds"), alone)


def _deal(items: Sequence[Item], shares: Sequence[float], seed: int, alone: bool) -> dict[str, int]:
    if alone:
        return draw((replace(item, classes=()) for item in items), lambda _: shares, seed)
    return assign(items, lambda _: shares, seed)


def split_groups(items: Sequence[Item], split: Split, *, alone: bool = False) -> dict[str, Part]:
    """The part that each group belongs to; a public group has none.

    It depends on neither the sites nor the arrivals. Each part that the data do not bring is set
    aside from what is left for training: the test part first, so that it stays the same whatever
    the other shares. With `alone`, each group's part depends on its own name only.
    """
    parts: dict[str, Part] = {item.group: item.part or "train" for item in items}
    given = set(parts.values())

    def set_aside(purpose: str, share: float) -> list[str]:
        if purpose in given or not share:
            return []
        rest = [item for item in items if parts[item.group] == "train"]
        hands = _deal(rest, (1 - share, share), derive_seed(split.seed, purpose), alone)
        return [group for group, hand in hands.items() if hand]

    if folds := folds_of(items, split, alone=alone):
        tested = [group for group, number in folds.items() if number == split.fold]
    else:
        tested = set_aside("test", split.test)
    parts |= dict.fromkeys(tested, "test")
    share = split.validation / (1 if "test" in given else 1 - split.test_share)
    parts |= dict.fromkeys(set_aside("validation", share), "validation")
    public = set(set_aside("public", split.public))
    return {group: part for group, part in parts.items() if group not in public}
