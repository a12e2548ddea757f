"""All the data that a batch names: each set is surveyed, and each partition made, only once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fedcss.core.errors import InputError
from fedcss.core.labels import Task, fold
from fedcss.core.seeds import digest
from fedcss.data.own import OwnData
from fedcss.data.partition import (
    ClientData,
    loose_ends,
    partition,
    places,
    without,
)
from fedcss.data.records import respelt
from fedcss.data.renaming import new_name
from fedcss.data.selection import claims
from fedcss.data.source import Item, Part, Source
from fedcss.data.splits import split_groups
from fedcss.experiment.planning.allotment import Allotment, count_unused
from fedcss.experiment.planning.external import with_external
from fedcss.experiment.planning.separation import Separation
from fedcss.experiment.planning.sources import (
    as_named,
    key_of,
    rename_problems,
    sources_of,
    users_of,
)
from fedcss.experiment.planning.survey import SPLITTING_KEYS, Survey, likeness, survey
from fedcss.scenario.options import Location, Problem, invalid
from fedcss.scenario.population import protocol_problems
from fedcss.scenario.schema import Population, Scenario, Site
from fedcss.scenario.timeline import Step


@dataclass
class DataCatalog:
    """Reads data and shares them out. A fault is a validation error, at the key that settles it."""

    surveys: dict[str, Survey | InputError] = field(default_factory=dict)
    allotments: dict[str, Allotment] = field(default_factory=dict)

    def class_names(self, scenario: Scenario, *, read: bool) -> tuple[str, ...]:
        """The classes of the sites that train, after `data.rename`.

        Unless the data may be `read`, there are none if any format cannot tell by itself.
        """
        members = {name: site for name, site in scenario.named_sites.items() if not site.external}
        names: list[str] = []
        problems: list[Problem] = []
        listed: dict[str, Sequence[str]] = {}
        for origin, source in (sources := sources_of(scenario, scenario.named_sites)).items():
            declared = source.class_names(scenario.task)
            if not (declared or read):
                return ()
            try:
                items = self.survey(scenario.task, origin, source).items if read else []
            except InputError as error:
                problems += [(_key(origin, source), problem) for problem in error.problems]
                continue
            found = {c for item in respelt(items, ())[0] for c in item.classes}
            listed[origin] = declared or sorted(found, key=fold)
        if problems := problems or list(rename_problems(sources, listed)):
            raise invalid(problems)
        for origin, source in sources_of(scenario, members).items():
            free = isinstance(source, OwnData)
            spelling = {fold(c): c for c in _wanted(scenario, members) if free}
            classes = (new_name(source.rename, name) for name in listed.get(origin, ()))
            names += [spelling.get(fold(name), name) for name in classes]
        return tuple(dict.fromkeys(names))

    def allot(
        self, scenario: Scenario, sites: Mapping[str, Site], steps: Sequence[Step]
    ) -> Allotment:
        """Share the images out among `sites`, which train, and the scenario's external sites."""
        if problems := list(protocol_problems(scenario.sites, steps)):
            raise invalid(problems)
        options = scenario.task, scenario.retain, scenario.labelling, _unit(scenario)
        data = scenario.data, sources_of(scenario, sites), _lists_classes(scenario)
        key = digest(data, options, list(sites.items()), list(scenario.external_sites.items()))
        if key not in self.allotments:
            allotment = self._allot(scenario, sites, steps)
            if scenario.external_sites:
                everyone = {**sites, **scenario.external_sites}
                surveys = self.surveys_of(scenario.task, sources_of(scenario, everyone))
                allotment = with_external(allotment, scenario, everyone, steps[-1].classes, surveys)
            self.allotments[key] = allotment
        return self.allotments[key]

    def survey(self, task: Task, origin: str, source: Source) -> Survey:
        """Look through one source, or raise the InputError that this gives."""
        key = digest(task, origin, source.model_dump(exclude=SPLITTING_KEYS))
        if key not in self.surveys:
            try:
                self.surveys[key] = survey(source, task, origin)
            except InputError as error:
                self.surveys[key] = error
        if isinstance(found := self.surveys[key], InputError):
            raise found
        return found

    def surveys_of(self, task: Task, sources: Mapping[str, Source]) -> dict[str, Survey]:
        """Look through several sources. Both mappings are by origin."""
        return {origin: self.survey(task, origin, source) for origin, source in sources.items()}

    def _allot(
        self, scenario: Scenario, sites: Mapping[str, Site], steps: Sequence[Step]
    ) -> Allotment:
        """External sites have no say here, so that adding one changes nothing for the others."""
        sources, unit = sources_of(scenario, sites), _unit(scenario)
        surveys = self.surveys_of(scenario.task, sources)
        users = {origin: users_of(sites, origin) for origin in sources}
        catalogue, remarks = list[Item](), list[str]()
        claimants: dict[str, tuple[str, ...]] = {}
        for origin, source in sources.items():
            items, changes = as_named(surveys[origin], source, scenario.task, steps[-1].classes)
            for names, claimed in claims(items, users[origin]).items():
                claimants |= {item.id: names for item in claimed}
            catalogue += items
            remarks += [*surveys[origin].remarks, *changes]
        if unit and not _lists_classes(scenario):
            _refuse_telling_classes(catalogue, sources, scenario.task, unit)
        kept = catalogue
        if scenario.data.split.folds and any(item.part for item in catalogue):
            kept = [replace(item, part=None) for item in catalogue]
            remarks.append("the folds cover all images, in place of the split that the data bring")
        separation = Separation(scenario, sources, likeness(surveys, sources, scenario.task))
        kept = separation.before_split(kept, claimants)

        first_steps = {c: s.index for s in steps for c in s.new if scenario.labelling == "disjoint"}
        client_data: dict[str, ClientData] = {}
        public: list[Item] = []
        for origin, source in sources.items():
            items, split = [item for item in kept if item.origin == origin], source.split
            client_data |= partition(
                items, users[origin], split, scenario.retain, first_steps, unit
            )
            if split.public:
                private = split_groups(items, split, alone=bool(unit))
                public += [item for item in items if item.group not in private]

        parts: dict[str, Part] = {item.id: "train" for item in public}
        held = places(client_data)
        parts |= {name: part for name, (_, part) in held.items()}
        leaks = separation.after_split(kept, parts)
        client_data = {name: without(client_data[name], leaks) for name in sites}
        return Allotment(
            client_data,
            tuple(sorted((i for i in public if i.id not in leaks), key=lambda item: item.id)),
            count_unused(kept, (item for item in kept if item.id in parts), surveys),
            [*remarks, *separation.remarks, *loose_ends(client_data)],
            all(one.grouped for one in surveys.values()),
            tuple(catalogue),
            tuple(item for item in kept if item.id not in held),
        )


def _wanted(scenario: Scenario, sites: Mapping[str, Site]) -> Sequence[str]:
    if isinstance(scenario.sites, Population):
        return scenario.sites.classes or ()
    return [name for site in sites.values() for one in site.arrivals for name in one.classes]


def _key(origin: str, source: Source) -> Location:
    root = ("root",) if source.format != "manifest" and getattr(source, "root", None) else ()
    return (*key_of(origin), *root)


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
