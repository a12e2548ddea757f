"""Which image was where in a run, as its own folder records it.

A split is usually made again from the scenario. A run that was continued or withdrawn from another
may keep that run's split instead, and so does a run of format 1.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from fedcss.core.errors import InputError
from fedcss.data.partition import ClientData
from fedcss.data.source import Item
from fedcss.engine.plan import Plan
from fedcss.experiment.planning.plans import make_plan, stored_sites
from fedcss.experiment.running.client_config import read_client_configs
from fedcss.scenario.schema import Scenario
from fedcss.store.files import write_bytes
from fedcss.store.run_folder import RunFolder


@dataclass(frozen=True)
class Contents:
    """What a run read, file by file. Unlike `data_digest`, it can be checked in part."""

    public: tuple[Item, ...]
    images: dict[str, str]
    """The digest of each image's files, by the image's id."""
    weights: list[str]
    """The digests of the files of weights that the scenario names."""


_CONTENTS = TypeAdapter(Contents)


def contents_of(plan: Plan) -> Contents:
    images = {item.id: plan.source.content_digest(item) for item in images_in(plan)}
    return Contents(plan.public, images, plan.weights_digests)


def write_contents(contents: Contents, folder: RunFolder) -> None:
    write_bytes(_contents_file(folder), _CONTENTS.dump_json(contents))


def read_contents(folder: RunFolder) -> Contents | None:
    """Return None for a run of an earlier version, which did not write them down."""
    if not (path := _contents_file(folder)).is_file():
        return None
    try:
        return _CONTENTS.validate_json(path.read_bytes())
    except ValueError:
        raise InputError(f"{path}: is damaged") from None


def stored_plan(scenario: Scenario, folder: RunFolder) -> Plan:
    """Rebuild a run's plan from its folder alone, without a look at the data."""
    summary, contents = folder.read_summary() or {}, read_contents(folder)
    plan = make_plan(scenario, stored_sites(scenario, summary["classes"]), {})
    held = {config.holdings.site: config.holdings for config in read_client_configs(folder)}
    plan = replace(
        plan,
        client_data={name: one for name, one in held.items() if name in plan.sites},
        scored_only={name: one for name, one in held.items() if name not in plan.sites},
        public=contents.public if contents else (),
        grouped=summary.get("grouped"),
    )
    return replace(plan, catalogue=tuple(images_in(plan)))


def with_split_of(stored: Plan, today: Plan) -> Plan | None:
    """Give today's plan a stored one's split. Return None if an image is no longer in the data."""
    twins = twins_of(images_in(stored), today.catalogue)
    if any(item.id not in twins for item in images_in(stored)):
        return None
    return replace(
        today,
        client_data={name: with_files_of(twins, held) for name, held in stored.client_data.items()},
        scored_only={name: with_files_of(twins, held) for name, held in stored.scored_only.items()},
        public=tuple(twins[item.id] for item in stored.public),
    )


def images_in(plan: Plan) -> list[Item]:
    """List every image that a plan uses, the public ones included."""
    sites = (*plan.client_data.values(), *plan.scored_only.values())
    return [
        *(item for held in sites for part in held.items.values() for item in part),
        *plan.public,
    ]


def is_split_alike(one: Plan, other: Plan) -> bool:
    """Say whether two plans put the same images at the same sites and in the same parts."""

    def layout(plan: Plan) -> list[set[object]]:
        sites = (*plan.client_data.values(), *plan.scored_only.values())
        parts = (items for held in sites for items in held.items.values())
        return [set(map(key_of, items)) for items in (*parts, plan.public)]

    return layout(one) == layout(other)


def twins_of(stored: Iterable[Item], catalogue: Iterable[Item]) -> dict[str, Item]:
    """Find today's item for each stored id, where there is one. The data may have been moved.

    Ids and groups stay as they were stored, since the sites' own files name them.
    """
    by_id = {item.id: item for item in catalogue}
    by_file = {key_of(item): item for item in by_id.values()}
    return {
        item.id: replace(twin, id=item.id, group=item.group)
        for item in stored
        if (twin := by_file.get(key_of(item)) or _moved(item, by_id))
    }


def with_files_of(twins: Mapping[str, Item], held: ClientData) -> ClientData:
    items = {part: tuple(twins[item.id] for item in items) for part, items in held.items.items()}
    return replace(held, items=items)


def key_of(item: Item) -> object:
    """Know an image by its file, since its id changes where file names come to repeat."""
    return item.origin, item.files[:1] or item.id


def _moved(item: Item, by_id: Mapping[str, Item]) -> Item | None:
    """Where file names repeat, format 1 took a file's whole path as its id, and today its end."""
    parts = item.id.split("/")[bool(item.origin) :]
    ids = ("/".join(filter(None, (item.origin, *parts[at:]))) for at in range(len(parts)))
    return next((by_id[one] for one in ids if one in by_id), None)


def _contents_file(folder: RunFolder) -> Path:
    return folder.private / "contents.json"
