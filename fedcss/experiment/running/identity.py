"""The digests that tell runs apart. Each covers what decides a run, but no file's name or place."""

from fedcss.core.labels import fold
from fedcss.core.seeds import digest
from fedcss.data.named_files import named_files_digest
from fedcss.data.source import Item, Source
from fedcss.engine.plan import Plan
from fedcss.experiment.planning.plugins import code_digest_of, uses_of
from fedcss.scenario.schema import Scenario


def identity_of(plan: Plan) -> dict[str, str]:
    """Compute the digests that `RunFolder.identity` describes."""
    code, source = code_digest_of(plan.scenario), plan.source
    columns = deciding_columns(plan)
    catalogue = sorted(
        digest(item.id, item.group, labels_of(item, columns), source.content_digest(item))
        for item in plan.catalogue
        if item.files  # Synthetic images have none, and their seed is a seed of the series.
    )
    tested = sorted(
        digest(source.content_digest(item), item.classes, item.masked)
        for held in plan.client_data.values()
        for item in held.items["test"]
    )
    identity = {
        "data_digest": plan.data_digest,
        "series_digest": digest(catalogue, plan.weights_digests, code),
        "test_digest": digest(tested),
    }
    identity |= code_identity(plan)
    if files := identity.get("files_digest"):
        identity["series_digest"] = digest(identity["series_digest"], files)
    return identity


def code_identity(plan: Plan) -> dict[str, str]:
    """Compute the digests that need no data: those of any plug-ins, and of their files."""
    code, files = code_digest_of(plan.scenario), files_digest(plan.scenario)
    return {key: one for key, one in (("code_digest", code), ("files_digest", files)) if one}


def files_digest(scenario: Scenario) -> str | None:
    """Hash the files and folders that the keys of plug-ins name. A reader's count as data."""
    members = (use.member for use in uses_of(scenario))
    return named_files_digest(*(one for one in members if not isinstance(one, Source)))


def deciding_columns(plan: Plan) -> list[str]:
    """List the columns of the data that decide where an image goes."""
    columns = {"group", "site"}
    for site in plan.sites.values():
        columns.update(site.select, *(arrival.select for arrival in site.arrivals))
    return sorted(set(map(fold, columns)))


def labels_of(item: Item, columns: list[str]) -> tuple[object, ...]:
    """Gather all that the data say about an image, apart from its files."""
    cells = [fold(item.columns.get(column, "")) for column in columns]
    return item.classes, item.masked, item.part, cells
