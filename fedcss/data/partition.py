"""Who holds which image, and when its labels arrive."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fedcss.core.seeds import derive_seed
from fedcss.data.source import Item
from fedcss.data.splits import PARTS, Part, deal, split_groups
from fedcss.scenario.options import Problem, invalid, unknown
from fedcss.scenario.schema import Site
from fedcss.scenario.settings import Split


@dataclass(frozen=True)
class Delivery:
    """One arrival, with the training images that it brings."""

    step: int
    classes: tuple[str, ...]
    retain: bool
    items: Mapping[str, tuple[str, ...]]
    """By item id, the classes that are labelled in it."""


@dataclass(frozen=True)
class Holdings:
    """All that one site ever has."""

    site: str
    items: Mapping[Part, tuple[Item, ...]]
    deliveries: tuple[Delivery, ...]


def partition(
    items: Sequence[Item], sites: Mapping[str, Site], split: Split, retain: bool
) -> dict[str, Holdings]:
    """Split the catalogue, share it out among the sites and schedule their training images.

    Raises a validation error if a selection is unknown, or if sites claim the same image.
    """
    if problems := list(_selection_problems(items, sites)):
        raise invalid(problems)
    part_of = split_groups(items, split)
    held: dict[str, dict[Part, list[Item]]] = {name: {p: [] for p in PARTS} for name in sites}
    for claimants, claimed in _claims(items, sites).items():
        for part in PARTS:
            members = [item for item in claimed if part_of[item.group] == part]
            owners = _owners(members, {name: sites[name] for name in claimants}, split.seed)
            for item in members:
                if item.group in owners:
                    held[owners[item.group]][part].append(item)
    return {
        name: Holdings(
            name,
            {part: tuple(sorted(held[name][part], key=lambda item: item.id)) for part in PARTS},
            _deliveries(held[name]["train"], site, retain, derive_seed(split.seed, name)),
        )
        for name, site in sites.items()
    }


def pool(site: str, holdings: Sequence[Holdings], classes: tuple[str, ...]) -> Holdings:
    """One site that has, at step 0 and fully labelled, every image that arrives anywhere."""
    arriving = {name: classes for one in holdings for got in one.deliveries for name in got.items}
    items = {part: tuple(item for one in holdings for item in one.items[part]) for part in PARTS}
    return Holdings(site, items, (Delivery(0, classes, False, arriving),))


def _selection_problems(items: Sequence[Item], sites: Mapping[str, Site]) -> Iterator[Problem]:
    columns = dict.fromkeys(column for item in items[:1] for column in item.columns)
    for name, site in sites.items():
        for column, wanted in site.select.items():
            where = ("sites", name, "select", column)
            if column not in columns:
                yield where, unknown("column", column, columns)
                continue
            values = {item.columns[column] for item in items}
            for value in wanted:
                if value not in values:
                    yield where, unknown("value", value, sorted(values))


def _claims(items: Sequence[Item], sites: Mapping[str, Site]) -> dict[tuple[str, ...], list[Item]]:
    """The items, sorted by which sites select them."""
    columns = sorted({column for site in sites.values() for column in site.select})
    alike = defaultdict(list)
    for item in items:
        alike[tuple(item.columns[column] for column in columns)].append(item)
    claims: dict[tuple[str, ...], list[Item]] = defaultdict(list)
    for members in alike.values():
        row = members[0].columns
        claimants = tuple(
            name
            for name, site in sites.items()
            if all(row[column] in wanted for column, wanted in site.select.items())
        )
        if claimants:
            claims[claimants] += members
    return claims


def _owners(items: Sequence[Item], claimants: Mapping[str, Site], seed: int) -> dict[str, str]:
    """The site of each group. Where shares add up to less than 1, the rest has none."""
    names = list(claimants)

    def shares(label: str) -> list[float]:
        wanted = [
            site.share.get(label, 0.0) if isinstance(site.share, dict) else site.share
            for site in claimants.values()
        ]
        taken = [1.0 if share is None else share for share in wanted]
        if sum(taken) > 1 + 1e-6:
            cause = (
                f"{', '.join(names[:6])} claim the same images, {sum(taken):.0%} of them in all; "
                "an image belongs to one site, so narrow `select` or give each a `share`"
            )
            raise invalid([(("sites",), cause)])
        return [*taken, round(1 - sum(taken), 6)]

    hands = deal(items, shares, derive_seed(seed, "sites"))
    return {group: names[hand] for group, hand in hands.items() if hand < len(names)}


def _deliveries(items: Sequence[Item], site: Site, retain: bool, seed: int) -> tuple[Delivery, ...]:
    """A class that arrives several times has its groups dealt evenly among those arrivals."""
    arrivals = sorted(site.arrivals, key=lambda arrival: arrival.step)
    brought_by: dict[tuple[str, str], int] = {}
    for label in {label for arrival in arrivals for label in arrival.classes}:
        turns = [number for number, arrival in enumerate(arrivals) if label in arrival.classes]
        even = [1 / len(turns)] * len(turns)
        members = [replace(item, classes=(label,)) for item in items if label in item.classes]
        hands = deal(members, lambda _: even, derive_seed(seed, label))  # noqa: B023
        brought_by |= {(item.id, label): turns[hands[item.group]] for item in members}

    def labelled(item: Item, number: int) -> tuple[str, ...]:
        classes = arrivals[number].classes
        return tuple(c for c in classes if brought_by.get((item.id, c), number) == number)

    return tuple(
        Delivery(
            arrival.step,
            arrival.classes,
            retain if arrival.retain is None else arrival.retain,
            {
                item.id: labelled(item, number)
                for item in items
                if any(brought_by.get((item.id, label)) == number for label in item.classes)
            },
        )
        for number, arrival in enumerate(arrivals)
    )
