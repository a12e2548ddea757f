"""All the data that a batch names: each set is surveyed, and each partition made, only once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fedcss.core.errors import InputError
from fedcss.core.labels import fold
from fedcss.core.seeds import digest
from fedcss.data.copies import copies
from fedcss.data.own import OwnData
from fedcss.data.partition import Holdings, loose_ends, partition, places
from fedcss.data.records import respelt
from fedcss.data.source import Item, Source
from fedcss.data.splits import split_groups
from fedcss.experiment.planning.survey import Survey, survey
from fedcss.scenario.options import Location, Problem, invalid
from fedcss.scenario.schema import Population, Scenario, Site
from fedcss.scenario.timeline import Step


@dataclass(frozen=True)
class Allotment:
    holdings: dict[str, Holdings]
    public: tuple[Item, ...]
    unheld: int
    remarks: list[str]
    grouped: bool
    catalogue: tuple[Item, ...]
    """Every item of every source, before the split."""


@dataclass
class Estate:
    """Its methods raise a validation error, with each problem at its key."""

    surveys: dict[str, Survey | InputError] = field(default_factory=dict)
    allotments: dict[str, Allotment] = field(default_factory=dict)

    def class_names(self, scenario: Scenario, *, read: bool) -> tuple[str, ...]:
        """Unless the data may be `read`, there are none if any format cannot tell by itself."""
        sites = {} if isinstance(scenario.sites, Population) else scenario.sites
        names: list[str] = []
        problems: list[Problem] = []
        for origin, source in _sources(scenario, sites).items():
            declared = source.class_names(scenario.task)
            if not (declared or read):
                return ()
            try:
                items = self._survey(scenario, origin, source).items if read else []
            except InputError as error:
                problems += [(_key(origin, source), problem) for problem in error.problems]
                continue
            found = declared or sorted(
                {c for i in respelt(items, ())[0] for c in i.classes}, key=fold
            )
            spelling = {fold(c): c for c in _wanted(scenario, sites) if isinstance(source, OwnData)}
            names += [spelling.get(fold(name), name) for name in found]
        if problems:
            raise invalid(problems)
        return tuple(dict.fromkeys(names))

    def allot(
        self, scenario: Scenario, sites: Mapping[str, Site], steps: Sequence[Step]
    ) -> Allotment:
        options = scenario.task, scenario.retain, scenario.labelling
        key = digest(scenario.data, options, list(sites.items()))
        if key not in self.allotments:
            self.allotments[key] = self._allot(scenario, sites, steps)
        return self.allotments[key]

    def _allot(
        self, scenario: Scenario, sites: Mapping[str, Site], steps: Sequence[Step]
    ) -> Allotment:
        sources = _sources(scenario, sites)
        first_steps = {c: s.index for s in steps for c in s.new if scenario.labelling == "disjoint"}
        holdings: dict[str, Holdings] = {}
        everything, public, remarks = list[Item](), list[Item](), list[str]()
        for origin, source in sources.items():
            surveyed = self._survey(scenario, origin, source)
            wanted = (*source.class_names(scenario.task), *steps[-1].classes)
            items, changes = respelt(surveyed.items, wanted)
            users = (
                {origin: sites[origin]}
                if origin
                else {n: s for n, s in sites.items() if not s.data}
            )
            holdings |= partition(items, users, source.split, scenario.retain, first_steps)
            parts = split_groups(items, source.split) if source.split.public else None
            public += [item for item in items if parts and item.group not in parts]
            everything += items
            remarks += [*surveyed.remarks, *changes]
        placed = places(holdings)
        if len(sources) > 1:
            remarks += _copies_among_sources(everything, placed, sources)
        remarks += loose_ends(holdings)
        public.sort(key=lambda item: item.id)
        unheld = len(everything) - len(placed) - len(public)
        grouped = all(self._survey(scenario, *one).grouped for one in sources.items())
        in_order = {name: holdings[name] for name in sites}
        return Allotment(in_order, tuple(public), unheld, remarks, grouped, tuple(everything))

    def _survey(self, scenario: Scenario, origin: str, source: Source) -> Survey:
        key = digest(scenario.task, origin, source.model_dump(exclude={"split", "image_size"}))
        if key not in self.surveys:
            try:
                self.surveys[key] = survey(source, scenario.task, origin)
            except InputError as error:
                self.surveys[key] = error
        if isinstance(found := self.surveys[key], InputError):
            raise found
        return found


def _sources(scenario: Scenario, sites: Mapping[str, Site]) -> dict[str, Source]:
    """By origin. The scenario's own data are read only if some site has none."""
    data = {name if site.data else "": site.data or scenario.data for name, site in sites.items()}
    return {o: one for o, one in (data or {"": scenario.data}).items() if isinstance(one, Source)}


def _wanted(scenario: Scenario, sites: Mapping[str, Site]) -> Sequence[str]:
    if isinstance(scenario.sites, Population):
        return scenario.sites.classes or ()
    return [name for site in sites.values() for one in site.arrivals for name in one.classes]


def _key(origin: str, source: Source) -> Location:
    root = ("root",) if source.format != "manifest" and getattr(source, "root", None) else ()
    return (*(("sites", origin) if origin else ()), "data", *root)


def _copies_among_sources(
    items: Sequence[Item], places: Mapping[str, tuple[str, str]], sources: Mapping[str, Source]
) -> Iterator[str]:
    """Each source is split by itself, so these cannot be kept together."""
    held = (i for i in items if i.id in places and i.files and not sources[i.origin].embedded)
    across = [same for same in copies(held) if len({i.origin for i in same}) > 1]
    if leaks := [same for same in across if len({places[i.id][1] for i in same}) > 1]:
        listed = (
            " and ".join(f"{i.files[0]} ({', '.join(places[i.id])})" for i in same)
            for same in leaks
        )
        raise invalid([(("sites",), f"{files} are the same image; remove one") for files in listed])
    if across:
        example = across[0][0].files[0]
        yield f"images that several sites have copies of: {len(across)}, such as {example}"
