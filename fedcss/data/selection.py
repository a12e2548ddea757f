"""Which sites select which images, by the columns of the data."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from fedcss.core.labels import fold
from fedcss.data.source import Item
from fedcss.scenario.options import Problem, invalid, unknown
from fedcss.scenario.schema import Site


def claims(items: Sequence[Item], sites: Mapping[str, Site]) -> dict[tuple[str, ...], list[Item]]:
    """The items, sorted by which sites select them. Those that none selects are left out.

    Raises a validation error if a selection names an unknown column or value.
    """
    sites = _selecting_by_name(items, sites)
    if problems := list(_selection_problems(items, sites)):
        raise invalid(problems)
    columns = sorted({fold(column) for site in sites.values() for column in site.select})
    selectors = {name: selector(site.select) for name, site in sites.items()}
    alike = defaultdict(list)
    for item in items:
        alike[tuple(item.columns[column] for column in columns)].append(item)
    claimed: dict[tuple[str, ...], list[Item]] = defaultdict(list)
    for members in alike.values():
        if claimants := tuple(name for name in sites if selectors[name](members[0])):
            claimed[claimants] += members
    return claimed


def selector(selection: Mapping[str, Sequence[str]]) -> Callable[[Item], bool]:
    """A test of whether each of an item's selected columns has one of the wanted values."""
    wanted = {fold(column): set(map(fold, values)) for column, values in selection.items()}
    return lambda item: all(fold(item.columns[key]) in values for key, values in wanted.items())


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
