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
from fedcss.experiment.running.stored_split import key_of, twins_of, with_files_of
from fedcss.scenario.schema import Arrival, Population, Scenario, Site
from fedcss.store.run_folder import RunFolder

OTHER_SPLIT = (
    "keeps the split of the fedcss that began it, which differs from today's; "
    "run it into another --out to split its data anew"
)


def as_it_ran(today: Plan, folder: RunFolder) -> Plan | None:
    """Give today's plan the folder's own split. Return None if the data have changed since."""
    stored = {config.holdings.site: config.holdings for config in read_client_configs(folder)}
    if list(stored) != list(today.client_data):  # The run stopped before it had told its sites.
        return today if matches(today, folder) else None
    if not (twins := _twins(today, stored)):
        return None
    kept = {key_of(twin) for twin in twins.values()}
    left_to_chance = today.public or (today.unheld and any(s.share for s in today.sites.values()))
    if not (left_to_chance or kept.issuperset(map(key_of, _items(today.client_data)))):
        return None
    client_data = {site: with_files_of(twins, held) for site, held in stored.items()}
    rest = sorted(
        (item for item in today.catalogue if key_of(item) not in kept), key=lambda i: i.id
    )
    for public in (today.public, tuple(rest)):
        plan = replace(today, client_data=client_data, public=public, scored_only={})
        if matches(plan, folder):
            return plan
    return None


def from_client_configs(scenario: Scenario, folder: RunFolder) -> Plan | None:
    """Rebuild a plan from the folder alone, for a scenario that today's checks would refuse."""
    if not (configs := read_client_configs(folder)):
        return None
    client_data = {config.holdings.site: config.holdings for config in configs}
    listed = {} if isinstance(scenario.sites, Population) else scenario.sites
    sites = {name: listed.get(name) or _site_of(held) for name, held in client_data.items()}
    plan = Plan(
        scenario, sites, configs[0].steps, client_data, catalogue=tuple(_items(client_data))
    )
    return plan if matches(plan, folder) else None


def _items(client_data: Mapping[str, ClientData]) -> list[Item]:
    return [
        item for held in client_data.values() for items in held.items.values() for item in items
    ]


def _site_of(held: ClientData) -> Site:
    return Site(arrivals=tuple(Arrival(step=d.step, classes=d.classes) for d in held.deliveries))


def _twins(today: Plan, stored: Mapping[str, ClientData]) -> dict[str, Item] | None:
    """Find today's item for each stored id. Return None if one is gone, or is labelled anew."""
    columns, twins = deciding_columns(today), twins_of(_items(stored), today.catalogue)
    same = (
        item.id in twins and labels_of(twins[item.id], columns) == labels_of(item, columns)
        for item in _items(stored)
    )
    return twins if all(same) else None


def matches(plan: Plan, folder: RunFolder) -> bool:
    """Compare the folder's `data_digest` with the one that format 1 gives the plan."""
    model, source = plan.scenario.model, plan.source
    own = (one.code.file for one in plugins_of(plan.scenario).values() if not one.installed)
    named = [model.whitening and model.whitening.file, *own]
    extras = [readable_digest(str(path)) for path in named if path] + plan.public_view.digests()
    held = [
        (site, part, item.id, item.group, item.classes, source.content_digest(item))
        for site, client_data in plan.client_data.items()
        for part, items in client_data.items.items()
        for item in items
    ]
    found = digest(held, model.file and file_digest(model.file), *extras)
    return found == folder.identity().get("data_digest")
