"""Opening a run folder of format 1, whose data were split and hashed by other rules.

Such a run keeps the split that it was made with, which its sites' own folders record.
"""

from collections.abc import Mapping
from dataclasses import replace

from fedcss.core.seeds import digest, file_digest
from fedcss.data.partition import ClientData
from fedcss.data.source import Item, readable_digest
from fedcss.engine.plan import Plan
from fedcss.experiment.planning.plugins import plugins_of
from fedcss.experiment.running.client_config import read_client_configs
from fedcss.experiment.running.identity import deciding_columns, labels_of
from fedcss.scenario.schema import Arrival, Population, Scenario, Site
from fedcss.store.run_folder import RunFolder

OTHER_SPLIT = (
    "keeps the split of the fedcss that began it, which differs from today's; "
    "run it into another --out to split its data anew"
)


def as_it_ran(today: Plan, folder: RunFolder) -> Plan | None:
    """Give today's plan the folder's own split. Return None if the data have changed since."""
    stored = {config.holdings.site: config.holdings for config in read_client_configs(folder)}
    if list(stored) != list(today.holdings):  # The run stopped before it had told its sites.
        return today if _matches(today, folder) else None
    if not (twins := _twins(today, stored)):
        return None
    kept = {_key(twin) for twin in twins.values()}
    left_to_chance = today.public or (today.unheld and any(s.share for s in today.sites.values()))
    if not (left_to_chance or kept.issuperset(map(_key, _items(today.holdings)))):
        return None
    holdings = {site: _with_files_of(twins, held) for site, held in stored.items()}
    rest = sorted((item for item in today.catalogue if _key(item) not in kept), key=lambda i: i.id)
    for public in (today.public, tuple(rest)):
        plan = replace(today, holdings=holdings, public=public, scored_only={})
        if _matches(plan, folder):
            return plan
    return None


def is_split_alike(one: Plan, other: Plan) -> bool:
    """Say whether two plans put the same images at the same sites and in the same parts."""

    def layout(plan: Plan) -> list[set[object]]:
        parts = (items for held in plan.holdings.values() for items in held.items.values())
        return [set(map(_key, items)) for items in parts]

    return layout(one) == layout(other)


def from_client_configs(scenario: Scenario, folder: RunFolder) -> Plan | None:
    """Rebuild a plan from the folder alone, for a scenario that today's checks would refuse."""
    if not (configs := read_client_configs(folder)):
        return None
    holdings = {config.holdings.site: config.holdings for config in configs}
    listed = {} if isinstance(scenario.sites, Population) else scenario.sites
    sites = {name: listed.get(name) or _site_of(held) for name, held in holdings.items()}
    plan = Plan(scenario, sites, configs[0].steps, holdings, catalogue=tuple(_items(holdings)))
    return plan if _matches(plan, folder) else None


def _items(holdings: Mapping[str, ClientData]) -> list[Item]:
    return [item for held in holdings.values() for items in held.items.values() for item in items]


def _key(item: Item) -> object:
    """Know an image by its file, since format 1 had other ids where file names repeat."""
    return item.origin, item.files[:1] or item.id


def _site_of(held: ClientData) -> Site:
    return Site(arrivals=tuple(Arrival(step=d.step, classes=d.classes) for d in held.deliveries))


def _twins(today: Plan, stored: Mapping[str, ClientData]) -> dict[str, Item] | None:
    """Find today's item for each stored id. Return None if one is gone, or is labelled anew."""
    by_id = {item.id: item for item in today.catalogue}
    by_file = {_key(item): item for item in today.catalogue}
    columns, twins = deciding_columns(today), {}
    for item in _items(stored):
        twin = by_file.get(_key(item)) or _moved(item, by_id)
        if not twin or labels_of(twin, columns) != labels_of(item, columns):
            return None
        twins[item.id] = twin
    return twins


def _moved(item: Item, by_id: Mapping[str, Item]) -> Item | None:
    """Where file names repeat, format 1 took a file's whole path as its id, and today its end."""
    parts = item.id.split("/")[bool(item.origin) :]
    ids = ("/".join(filter(None, (item.origin, *parts[at:]))) for at in range(len(parts)))
    return next((by_id[one] for one in ids if one in by_id), None)


def _with_files_of(twins: Mapping[str, Item], held: ClientData) -> ClientData:
    """The data may have been moved. Ids and groups stay, since the sites' own files name them."""
    items = {
        part: tuple(replace(twins[item.id], id=item.id, group=item.group) for item in items)
        for part, items in held.items.items()
    }
    return replace(held, items=items)


def _matches(plan: Plan, folder: RunFolder) -> bool:
    """Compare the folder's `data_digest` with the one that format 1 gives the plan."""
    model, source = plan.scenario.model, plan.source
    own = (one.code.file for one in plugins_of(plan.scenario).values() if not one.installed)
    named = [model.whitening and model.whitening.file, *own]
    extras = [readable_digest(str(path)) for path in named if path] + plan.public_view.digests()
    held = [
        (site, part, item.id, item.group, item.classes, source.content_digest(item))
        for site, holdings in plan.holdings.items()
        for part, items in holdings.items.items()
        for item in items
    ]
    found = digest(held, model.file and file_digest(model.file), *extras)
    return found == folder.identity().get("data_digest")
