"""Who holds which image, and when its labels arrive."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from fedcss.core.seeds import derive_seed
from fedcss.data.selection import claims, selector
from fedcss.data.source import PARTS, Item, Part
from fedcss.data.splits import HEALTHY, Shares, assign, draw, folds_of, split_groups
from fedcss.scenario.options import invalid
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
class ClientData:
    """All the images of one site, by part of the split, and the arrivals that bring them."""

    site: str
    items: Mapping[Part, tuple[Item, ...]]
    deliveries: tuple[Delivery, ...]


def partition(
    items: Sequence[Item],
    sites: Mapping[str, Site],
    split: Split,
    retain: bool,
    first_steps: Mapping[str, int] | None = None,
    unit: str | None = None,
) -> dict[str, ClientData]:
    """Split the catalogue, share it out among the sites and schedule their training images.

    Given the step at which each class first arrives, the labelling is disjoint. Given the `unit`
    of differential privacy, each unit's part, site and arrivals depend on that unit alone. Raises
    a validation error if a selection is unknown, or if sites claim the same image.
    """
    part_of = split_groups(items, split, alone=bool(unit))
    # A group must stay at its site in every fold, so sites share out each fold, not each part.
    lot_of = folds_of(items, split, alone=bool(unit)) or part_of
    seed = derive_seed(split.seed, "sites")
    held: dict[str, dict[Part, list[Item]]] = {name: {p: [] for p in PARTS} for name in sites}
    for claimants, claimed in claims(items, sites).items():
        shares = _shares({name: sites[name] for name in claimants})
        for lot in set(lot_of.values()):
            members = [item for item in claimed if lot_of.get(item.group) == lot]
            owners = _owners(members, claimants, shares, seed, unit)
            for item in members:
                if item.id in owners and item.group in part_of:
                    held[owners[item.id]][part_of[item.group]].append(item)
    return {
        name: ClientData(
            name,
            {part: tuple(sorted(held[name][part], key=lambda item: item.id)) for part in PARTS},
            deliveries_of(
                held[name]["train"],
                site,
                retain,
                derive_seed(split.seed, name),
                first_steps or {},
                unit,
            ),
        )
        for name, site in sites.items()
    }


def external_images(
    items: Sequence[Item], sites: Mapping[str, Site], taken: Set[str], seed: int
) -> dict[str, list[Item]]:
    """Give the external sites among `sites` their images, from those that are not `taken`.

    Raises a validation error if one of them claims an image that another site claims.
    """
    held: dict[str, list[Item]] = {name: [] for name, site in sites.items() if site.external}
    for claimants, claimed in claims(items, sites).items():
        if not (names := [name for name in claimants if name in held]):
            continue
        shares, rest = _shares({name: sites[name] for name in claimants}), {}
        for label in {label for item in claimed for label in item.classes or (HEALTHY,)}:
            *due, nobody = shares(label)
            due = [due[claimants.index(name)] for name in names]
            due.append(nobody if any(due) else 1)
            rest[label] = [share / sum(due) for share in due]
        free = [item for item in claimed if item.id not in taken]
        owners = _owners(free, names, rest.__getitem__, derive_seed(seed, "external"), None)
        for item in free:
            if item.id in owners:
                held[owners[item.id]].append(item)
    return held


def held_out(client_data: ClientData) -> ClientData:
    """The same site without its training images, for scoring alone."""
    return ClientData(client_data.site, {**client_data.items, "train": ()}, ())


def pool(site: str, client_data: Sequence[ClientData], classes: tuple[str, ...]) -> ClientData:
    """One site that has, at step 0 and fully labelled, every image that arrives anywhere."""
    arriving = {
        name: classes for one in client_data for got in one.deliveries for name in got.items
    }
    items = {part: tuple(item for one in client_data for item in one.items[part]) for part in PARTS}
    return ClientData(site, items, (Delivery(0, classes, False, arriving),))


def without(client_data: ClientData, ids: Set[str]) -> ClientData:
    """Return what a site holds, less the items with these ids."""
    items = {p: tuple(i for i in some if i.id not in ids) for p, some in client_data.items.items()}
    deliveries = tuple(
        replace(one, items={name: one.items[name] for name in one.items if name not in ids})
        for one in client_data.deliveries
    )
    return ClientData(client_data.site, items, deliveries)


def places(client_data: Mapping[str, ClientData]) -> dict[str, tuple[str, Part]]:
    """By item id: its site and its part."""
    return {
        item.id: (site, part)
        for site, held in client_data.items()
        for part, items in held.items.items()
        for item in items
    }


def loose_ends(client_data: Mapping[str, ClientData]) -> Iterator[str]:
    """Groups that several sites share, images that never arrive, and classes that do not."""
    counts = Counter(
        group
        for held in client_data.values()
        for group in {item.group for items in held.items.values() for item in items}
    )
    if shared := sorted(group for group, count in counts.items() if count > 1):
        yield f"groups with images at several sites: {len(shared)}, such as {shared[0]}"
    arriving = {
        name for held in client_data.values() for one in held.deliveries for name in one.items
    }
    idle = [i for held in client_data.values() for i in held.items["train"] if i.id not in arriving]
    if classes := Counter(name for item in idle for name in item.classes or ("no class",)):
        listed = ", ".join(f"{name!r} {count}" for name, count in classes.most_common(8))
        yield f"training images that no arrival of their site brings: {len(idle)} ({listed})"
    learnt = {
        name
        for held in client_data.values()
        for item in held.items["train"]
        for one in held.deliveries
        for name in one.items.get(item.id, ())
        if name in item.classes
    }
    due = (name for held in client_data.values() for one in held.deliveries for name in one.classes)
    if unlearnt := [name for name in dict.fromkeys(due) if name not in learnt]:
        yield f"classes with no training image, which cannot be learnt: {', '.join(unlearnt)}"


def _shares(claimants: Mapping[str, Site]) -> Shares:
    """Each site's share of a class among the images that they all select, and last the rest."""
    names = list(claimants)
    arriving = {c for site in claimants.values() for one in site.arrivals for c in one.classes}

    def shares(label: str) -> list[float]:
        labels = sorted(arriving) if label == HEALTHY and arriving else [label]
        taken = [_share(site, labels) for site in claimants.values()]
        if sum(taken) > 1 + 1e-6:
            cause = (
                f"{', '.join(names[:6])} claim the same images, {sum(taken):.0%} of them in all; "
                "an image belongs to one site, so narrow `select` or give each a `share`"
            )
            raise invalid([(("sites",), cause)])
        return [*taken, max(round(1 - sum(taken), 6), 0)]

    return shares


def _owners(
    items: Sequence[Item], names: Sequence[str], shares: Shares, seed: int, unit: str | None
) -> dict[str, str]:
    """The site of each item, by id. Where shares add up to less than 1, the rest has none."""
    batches = defaultdict(list)
    for item in items:
        # Where an image is the unit, the classes of the rest of its group must have no say.
        batches[item.classes if unit == "image" else ()].append(item)
    owners: dict[str, str] = {}
    for batch in batches.values():
        hands = (draw if unit else assign)(batch, shares, seed)
        owners |= {i.id: names[hands[i.group]] for i in batch if hands[i.group] < len(names)}
    return owners


def _share(site: Site, labels: Sequence[str]) -> float:
    """The site's mean share of some classes."""
    if not isinstance(site.share, dict):
        return 1.0 if site.share is None else site.share
    return sum(site.share.get(label, 0.0) for label in labels) / len(labels)


def deliveries_of(
    items: Sequence[Item],
    site: Site,
    retain: bool,
    seed: int,
    first_steps: Mapping[str, int],
    unit: str | None,
) -> tuple[Delivery, ...]:
    """A class that several arrivals could bring has its groups dealt evenly among them.

    A frame without a lesion comes with any one arrival.
    """
    arrivals = sorted(site.arrivals, key=lambda arrival: arrival.step)
    selectors = [selector(arrival.select) for arrival in arrivals]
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
        rule = draw if unit else assign
        hands = rule(members, lambda _: even, derive_seed(seed, label))  # noqa: B023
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
