"""Who holds which image, and when its labels arrive."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from fedcss.core.labels import fold
from fedcss.core.seeds import derive_seed
from fedcss.data.source import PARTS, Item, Part
from fedcss.data.splits import HEALTHY, deal, split_groups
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
    items: Sequence[Item],
    sites: Mapping[str, Site],
    split: Split,
    retain: bool,
    first_steps: Mapping[str, int] | None = None,
) -> dict[str, Holdings]:
    """Split the catalogue, share it out among the sites and schedule their training images.

    Given the step at which each class first arrives, the labelling is disjoint. Raises a
    validation error if a selection is unknown, or if sites claim the same image.
    """
    sites = _selecting_by_name(items, sites)
    if problems := list(_selection_problems(items, sites)):
        raise invalid(problems)
    part_of = split_groups(items, split)
    held: dict[str, dict[Part, list[Item]]] = {name: {p: [] for p in PARTS} for name in sites}
    for claimants, claimed in _claims(items, sites).items():
        for part in PARTS:
            members = [item for item in claimed if part_of.get(item.group) == part]
            owners = _owners(members, {name: sites[name] for name in claimants}, split.seed)
            for item in members:
                if item.group in owners:
                    held[owners[item.group]][part].append(item)
    return {
        name: Holdings(
            name,
            {part: tuple(sorted(held[name][part], key=lambda item: item.id)) for part in PARTS},
            _deliveries(
                held[name]["train"], site, retain, derive_seed(split.seed, name), first_steps or {}
            ),
        )
        for name, site in sites.items()
    }


def pool(site: str, holdings: Sequence[Holdings], classes: tuple[str, ...]) -> Holdings:
    """One site that has, at step 0 and fully labelled, every image that arrives anywhere."""
    arriving = {name: classes for one in holdings for got in one.deliveries for name in got.items}
    items = {part: tuple(item for one in holdings for item in one.items[part]) for part in PARTS}
    return Holdings(site, items, (Delivery(0, classes, False, arriving),))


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


def _selecting_by_name(items: Sequence[Item], sites: Mapping[str, Site]) -> Mapping[str, Site]:
    """If the data's column `site` names the sites, each selects its own rows by default."""
    named = {fold(item.columns["site"]) for item in items if "site" in item.columns}
    if not named & set(map(fold, sites)):
        return sites
    return {
        name: site if site.select else site.model_copy(update={"select": {"site": (name,)}})
        for name, site in sites.items()
    }


def _selection_problems(items: Sequence[Item], sites: Mapping[str, Site]) -> Iterator[Problem]:
    columns = dict.fromkeys(column for item in items[:1] for column in item.columns)

    @cache
    def values(column: str) -> dict[str, str]:
        return {fold(value): value for value in sorted({item.columns[column] for item in items})}

    for name, site in sites.items():
        selections = {("sites", name): site.select} | {
            ("sites", name, "arrivals", at): one.select for at, one in enumerate(site.arrivals)
        }
        for parent, selection in selections.items():
            for column, wanted in selection.items():
                where = (*parent, "select", column)
                if fold(column) not in columns:
                    yield where, unknown("column", column, columns)
                    continue
                for value in (value for value in wanted if fold(value) not in values(fold(column))):
                    yield where, unknown("value", value, values(fold(column)).values())


def _selector(selection: Mapping[str, Sequence[str]]) -> Callable[[Item], bool]:
    wanted = {fold(column): set(map(fold, values)) for column, values in selection.items()}
    return lambda item: all(fold(item.columns[key]) in values for key, values in wanted.items())


def _claims(items: Sequence[Item], sites: Mapping[str, Site]) -> dict[tuple[str, ...], list[Item]]:
    """The items, sorted by which sites select them."""
    columns = sorted({fold(column) for site in sites.values() for column in site.select})
    selectors = {name: _selector(site.select) for name, site in sites.items()}
    alike = defaultdict(list)
    for item in items:
        alike[tuple(item.columns[column] for column in columns)].append(item)
    claims: dict[tuple[str, ...], list[Item]] = defaultdict(list)
    for members in alike.values():
        if claimants := tuple(name for name in sites if selectors[name](members[0])):
            claims[claimants] += members
    return claims


def _owners(items: Sequence[Item], claimants: Mapping[str, Site], seed: int) -> dict[str, str]:
    """The site of each group. Where shares add up to less than 1, the rest has none."""
    names = list(claimants)

    def shares(label: str) -> list[float]:
        taken = [_share(site, label) for site in claimants.values()]
        if sum(taken) > 1 + 1e-6:
            cause = (
                f"{', '.join(names[:6])} claim the same images, {sum(taken):.0%} of them in all; "
                "an image belongs to one site, so narrow `select` or give each a `share`"
            )
            raise invalid([(("sites",), cause)])
        return [*taken, round(1 - sum(taken), 6)]

    hands = deal(items, shares, derive_seed(seed, "sites"))
    return {group: names[hand] for group, hand in hands.items() if hand < len(names)}


def _share(site: Site, label: str) -> float:
    if not isinstance(site.share, dict):
        return 1.0 if site.share is None else site.share
    if label == HEALTHY:
        return min(site.share.values(), default=0.0)
    return site.share.get(label, 0.0)


def _deliveries(
    items: Sequence[Item], site: Site, retain: bool, seed: int, first_steps: Mapping[str, int]
) -> tuple[Delivery, ...]:
    """A class that several arrivals could bring has its groups dealt evenly among them.

    A frame without a lesion comes with any one arrival.
    """
    arrivals = sorted(site.arrivals, key=lambda arrival: arrival.step)
    selectors = [_selector(arrival.select) for arrival in arrivals]
    waiting = defaultdict(list)
    for item in items:
        earliest = max((first_steps.get(label, 0) for label in item.classes), default=0)
        for label in item.classes or (HEALTHY,):
            turns = tuple(
                number
                for number, arrival in enumerate(arrivals)
                if label in (*arrival.classes, HEALTHY)
                and arrival.step >= earliest
                and selectors[number](item)
            )
            if turns:
                waiting[label, turns].append(replace(item, classes=(label,)))
    brought_by: dict[tuple[str, str], int] = {}
    for (label, turns), members in waiting.items():
        even = [1 / len(turns)] * len(turns)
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
                if any(brought_by.get((item.id, c)) == number for c in item.classes or (HEALTHY,))
            },
        )
        for number, arrival in enumerate(arrivals)
    )
