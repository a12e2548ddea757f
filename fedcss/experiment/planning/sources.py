"""The data sets of a scenario: which sites use which, and what each calls its classes."""

from collections.abc import Iterator, Mapping, Sequence

from fedcss.core.labels import Task
from fedcss.data.records import respelt
from fedcss.data.renaming import misfits, renamed
from fedcss.data.source import Item, Source
from fedcss.experiment.planning.survey import Survey
from fedcss.scenario.options import Location, Problem
from fedcss.scenario.schema import Scenario, Site


def key_of(origin: str) -> Location:
    """Where a scenario describes the source of this origin."""
    return ("sites", origin, "data") if origin else ("data",)


def sources_of(scenario: Scenario, sites: Mapping[str, Site]) -> dict[str, Source]:
    """The data of some sites, by origin. The scenario's are among them if some site has none."""
    data = {name if site.data else "": site.data or scenario.data for name, site in sites.items()}
    return {o: one for o, one in (data or {"": scenario.data}).items() if isinstance(one, Source)}


def as_named(
    found: Survey, source: Source, task: Task, classes: Sequence[str]
) -> tuple[list[Item], list[str]]:
    """A source's items, with their classes renamed and then spelt as `classes` are, and remarks."""
    items = [renamed(source.rename, item) for item in found.items]
    return respelt(items, (*source.class_names(task), *classes))


def rename_problems(
    sources: Mapping[str, Source], listed: Mapping[str, Sequence[str]]
) -> Iterator[Problem]:
    """Refuse to rename a class that the data lack. Sources with one `rename` count together."""
    for origin, source in sources.items():
        alike = [other for other in sources if sources[other].rename == source.rename]
        classes = dict.fromkeys(name for other in alike for name in listed[other])
        for cause in misfits(source.rename, classes):
            yield (*key_of(origin), "rename"), cause


def users_of(sites: Mapping[str, Site], origin: str) -> Mapping[str, Site]:
    """The sites that take their images from one source."""
    return {origin: sites[origin]} if origin else {n: s for n, s in sites.items() if not s.data}
