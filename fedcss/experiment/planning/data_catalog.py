"""All the data that a batch names: each set is surveyed, and each partition made, only once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold
from fedcss.core.seeds import digest
from fedcss.data.own import OwnData
from fedcss.data.partition import ClientData, loose_ends, partition, places, without
from fedcss.data.records import respelt
from fedcss.data.selection import claims
from fedcss.data.source import Item, Part, Source
from fedcss.data.splits import split_groups
from fedcss.experiment.planning.separation import Separation
from fedcss.experiment.planning.survey import SPLITTING_KEYS, Survey, likeness, survey
from fedcss.scenario.options import Location, Problem, invalid
from fedcss.scenario.population import protocol_problems
from fedcss.scenario.schema import Population, Scenario, Site
from fedcss.scenario.timeline import Step


@dataclass(frozen=True)
class Allotment:
    holdings: dict[str, ClientData]
    public: tuple[Item, ...]
    unheld: int
    remarks: list[str]
    grouped: bool
    catalogue: tuple[Item, ...]
    """Every item of every source, before the split."""


@dataclass
class DataCatalog:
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
        if problems := list(protocol_problems(scenario.sites, steps)):
            raise invalid(problems)
        options = scenario.task, scenario.retain, scenario.labelling, _unit(scenario)
        data = scenario.data, _sources(scenario, sites), _lists_classes(scenario)
        key = digest(data, options, list(sites.items()))
        if key not in self.allotments:
            self.allotments[key] = self._allot(scenario, sites, steps)
        return self.allotments[key]

    def _allot(
        self, scenario: Scenario, sites: Mapping[str, Site], steps: Sequence[Step]
    ) -> Allotment:
        sources, unit = _sources(scenario, sites), _unit(scenario)
        surveys = {origin: self._survey(scenario, origin, one) for origin, one in sources.items()}
        users = {origin: _users(sites, origin) for origin in sources}
        catalogue, remarks = list[Item](), list[str]()
        claimants: dict[str, tuple[str, ...]] = {}
        for origin, source in sources.items():
            wanted = (*source.class_names(scenario.task), *steps[-1].classes)
            items, changes = respelt(surveys[origin].items, wanted)
            for names, claimed in claims(items, users[origin]).items():
                claimants |= {item.id: names for item in claimed}
            catalogue += items
            remarks += [*surveys[origin].remarks, *changes]
        if unit and not _lists_classes(scenario):
            _refuse_telling_classes(catalogue, sources, scenario.task, unit)
        separation = Separation(scenario, sources, likeness(surveys, sources, scenario.task))
        kept = separation.before_split(catalogue, claimants)

        first_steps = {c: s.index for s in steps for c in s.new if scenario.labelling == "disjoint"}
        holdings: dict[str, ClientData] = {}
        public: list[Item] = []
        for origin, source in sources.items():
            items, split = [item for item in kept if item.origin == origin], source.split
            holdings |= partition(items, users[origin], split, scenario.retain, first_steps, unit)
            if split.public:
                private = split_groups(items, split, alone=bool(unit))
                public += [item for item in items if item.group not in private]

        parts: dict[str, Part] = {item.id: "train" for item in public}
        parts |= {name: part for name, (_, part) in places(holdings).items()}
        leaks = separation.after_split(kept, parts)
        holdings = {name: without(holdings[name], leaks) for name in sites}
        return Allotment(
            holdings,
            tuple(sorted((i for i in public if i.id not in leaks), key=lambda item: item.id)),
            len(kept) - len(parts),
            [*remarks, *separation.remarks, *loose_ends(holdings)],
            all(one.grouped for one in surveys.values()),
            tuple(catalogue),
        )

    def _survey(self, scenario: Scenario, origin: str, source: Source) -> Survey:
        key = digest(scenario.task, origin, source.model_dump(exclude=SPLITTING_KEYS))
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


def _users(sites: Mapping[str, Site], origin: str) -> Mapping[str, Site]:
    """The sites that take their images from one source."""
    return {origin: sites[origin]} if origin else {n: s for n, s in sites.items() if not s.data}


def _unit(scenario: Scenario) -> str | None:
    """The unit of differential privacy, if there is any."""
    return scenario.privacy.dp.unit if scenario.privacy.dp else None


def _lists_classes(scenario: Scenario) -> bool:
    """Whether the sites name the classes that arrive, rather than take those of the data."""
    return not isinstance(scenario.sites, Population) or bool(scenario.sites.classes)


def _refuse_telling_classes(
    items: Sequence[Item], sources: Mapping[str, Source], task: Task, unit: str
) -> None:
    """Refuse a list of classes that one unit decides, as the model would give that unit away."""
    if any(source.class_names(task) for source in sources.values()):
        return
    units = {
        (name, item.id if unit == "image" else item.group)
        for item in items
        for name in item.classes
    }
    for name, count in sorted(Counter(name for name, _ in units).items()):
        if count == 1:
            cause = (
                f"the class '{name}' rests on one {'image' if unit == 'image' else 'group'}, which "
                "a list of classes taken from the data would reveal in spite of differential "
                "privacy; list the classes here"
            )
            raise invalid([(("sites", "classes"), cause)])
