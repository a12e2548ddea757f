"""The digests that tell runs apart. Each covers what decides a run, but no file's name or place."""

from fedcss.core.labels import fold
from fedcss.core.seeds import digest
from fedcss.data.source import Item
from fedcss.engine.plan import Plan
from fedcss.experiment.planning.plugins import code_digest_of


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
        for held in plan.holdings.values()
        for item in held.items["test"]
    )
    identity = {
        "data_digest": plan.data_digest,
        "series_digest": digest(catalogue, plan.weights_digests, code),
        "test_digest": digest(tested),
    }
    return identity | {"code_digest": code} if code else identity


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
