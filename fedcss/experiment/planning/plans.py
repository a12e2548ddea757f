"""From drafts to plans, finding every problem before anything trains."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND, fold
from fedcss.core.seeds import digest
from fedcss.data.partition import ClientData, held_out, pool
from fedcss.data.source import source_of
from fedcss.engine.forecast import secure_sum_remarks
from fedcss.engine.plan import Plan, strategy_of
from fedcss.experiment.planning.conflicts import Where, cautions, conflicts
from fedcss.experiment.planning.data_catalog import DataCatalog
from fedcss.experiment.planning.drafts import (
    Draft,
    drafts,
    drafts_of_dict,
    extended_document,
    scenario_files,
)
from fedcss.experiment.planning.plugins import Use, rename_plugins
from fedcss.experiment.planning.validation import validate
from fedcss.scenario.options import Location, Problem, problems_of
from fedcss.scenario.order import shuffled
from fedcss.scenario.population import list_sites
from fedcss.scenario.schema import Arrival, Population, Scenario, Site
from fedcss.scenario.timeline import build_steps, timeline_problems
from fedcss.store.files import file_name

POOLED_SITE = "pooled"
MOST_LISTED = 40

Reference = str | Path | Scenario | Mapping[str, Any]


def plan_runs(
    references: Iterable[Reference], overrides: Mapping[str, Any], *, where: Where = "local"
) -> list[Plan]:
    """One plan for each run, or an InputError that lists all that is wrong with any of them."""
    planner = Planner(where)
    plans: dict[str, Plan] = {}
    problems: list[str] = []
    for draft in _drafts(references, overrides, problems):
        try:
            plan = planner.plan(draft)
        except InputError as error:
            problems += error.problems
            continue
        name = plan.scenario.name
        if plans.setdefault(file_name(name).casefold(), plan).scenario != plan.scenario:
            problems.append(f"{draft.origin}: name: a different run is also named '{name}'")
    if problems:
        problems = list(dict.fromkeys(problems))
        if (more := len(problems) - MOST_LISTED) > 0:
            problems[MOST_LISTED:] = [f"... and {more} more"]
        raise InputError(*problems)
    return list(plans.values())


def plan_one(reference: Reference, overrides: Mapping[str, Any], *, where: Where = "local") -> Plan:
    """Plan a scenario that must describe a single run."""
    plan, *others = plan_runs([reference], overrides, where=where)
    if others:
        origin = reference if isinstance(reference, str | Path) else "the scenario"
        raise InputError(f"{origin}: describes {len(others) + 1} runs, where one is needed")
    return plan


def scenario_of(reference: Reference) -> Scenario:
    """Validate a scenario for its data and sites alone, which a sweep must not vary."""
    problems, found = list[str](), dict[str, Scenario]()
    for draft in _drafts([reference], {}, problems):
        scenario, faults = validate(draft)
        problems += [describe(draft.origin, *fault) for fault in faults]
        if scenario:
            keys = scenario.model_dump(include={"data", "sites"}, exclude={"data": {"split"}})
            name = scenario.name.partition("+")[0]
            found[digest(keys)] = scenario.model_copy(update={"name": name})
        if len(found) > 1:
            raise InputError(f"{draft.origin}: its sweep changes the data or the sites; pick one")
    if problems:
        raise InputError(*dict.fromkeys(problems))
    return found.popitem()[1]


def _drafts(
    references: Iterable[Reference], overrides: Mapping[str, Any], problems: list[str]
) -> Iterator[Draft]:
    for reference in references:
        try:
            if isinstance(reference, Scenario):
                document = rename_plugins(reference.model_dump(), reference, _class_or_name)
                yield from drafts(reference.name, document, Path(), overrides)
                continue
            if isinstance(reference, Mapping):
                yield from drafts_of_dict(reference, overrides)
                continue
            files = scenario_files(reference)
        except InputError as error:
            problems += error.problems
            continue
        for origin, path in files.items():
            try:
                document, provenance = extended_document(path)
                yield from drafts(origin, document, path.parent, overrides, provenance)
            except InputError as error:
                problems += error.problems


def _class_or_name(use: Use) -> object:
    """A class from a script or a notebook has no file from which its name could load it again."""
    return use.name if use.plugin.code.file.is_file() else type(use.member)


@dataclass
class Planner:
    """Turns drafts into checked plans. The runs that it plans share one reading of their data."""

    where: Where
    catalog: DataCatalog = field(default_factory=DataCatalog)

    def plan(self, draft: Draft) -> Plan:
        scenario, problems = validate(draft)
        return self.plan_of(scenario, draft.origin, problems)

    def plan_of(
        self, scenario: Scenario | None, origin: str, known: Sequence[Problem] = ()
    ) -> Plan:
        """Plan a validated scenario, or raise an InputError with its `known` and new problems."""
        plan, problems = None, list(known)
        if scenario:
            later: list[Problem] = []
            plan = self._plan(scenario, later)
            # What was left out to get this far must not be reported again as missing.
            problems += [p for p in later if not any(_under(at, p[0]) for at, _ in known)]
        if problems or not plan:
            own = (problem for problem in problems if not _is_inherited(problem, problems))
            raise InputError(*(describe(origin, *problem) for problem in own))
        return plan

    def _plan(self, scenario: Scenario, problems: list[Problem]) -> Plan | None:
        deployed, unread = self.where == "deployed", list[Problem]()
        try:
            known = self.catalog.class_names(scenario, read=not deployed)
        except ValidationError as error:
            plain = not (scenario.own_data or scenario.data.rename)
            known = source_of(scenario).class_names(scenario.task) if plain else ()
            unread = problems_of(error)
        sites = _sites(scenario, known)
        faults = list(timeline_problems(sites, scenario.task, known or None))
        problems += faults
        sites = {name: site for name, site in sites.items() if not site.external}
        if not any(site.arrivals for site in sites.values()):
            problems += unread
            if not problems:
                problems.append((("sites",), "no class is known; list them"))
            return None
        if scenario.named_sites and scenario.order_seed is not None and not faults:
            sites = shuffled(sites, scenario.order_seed)
        plan = make_plan(scenario, sites, {})
        problems += [*conflicts(plan, self.where), *unread]
        if deployed or unread:
            return None if problems else plan
        try:
            allotted = self.catalog.allot(scenario, sites, build_steps(sites, scenario.task))
        except ValidationError as error:
            problems += problems_of(error)
        if problems:
            return None
        plan = make_plan(scenario, sites, allotted.client_data)
        remarks = (*allotted.remarks, *cautions(plan), *secure_sum_remarks(plan))
        plan = replace(
            plan,
            unheld=allotted.unheld,
            public=allotted.public,
            remarks=remarks,
            grouped=allotted.grouped,
            catalogue=allotted.catalogue,
            scored_only={**plan.scored_only, **allotted.external},
        )
        problems += _emptiness(plan)
        return plan


def _sites(scenario: Scenario, known: Sequence[str]) -> Mapping[str, Site]:
    if not isinstance(population := scenario.sites, Population):
        return population
    if scenario.order_seed is not None:
        population = population.model_copy(update={"order_seed": scenario.order_seed})
    known = known or population.classes or ()
    seed, private = scenario.data.split.seed, bool(scenario.privacy.dp)
    return list_sites(population, known, seed, alone=private) if known else {}


def stored_sites(scenario: Scenario, classes: Sequence[str]) -> Mapping[str, Site]:
    """Work out the sites that trained in a finished run with these classes, without its data."""
    declared = DataCatalog().class_names(scenario, read=False)
    known = declared or sorted({*classes} - {BACKGROUND}, key=fold)
    sites = {name: site for name, site in _sites(scenario, known).items() if not site.external}
    if scenario.named_sites and scenario.order_seed is not None:
        return shuffled(sites, scenario.order_seed)
    return sites


def make_plan(
    scenario: Scenario, sites: Mapping[str, Site], client_data: Mapping[str, ClientData]
) -> Plan:
    scored_only = {}
    if strategy_of(scenario).pooled:
        if POOLED_SITE not in client_data:
            scored_only = {name: held_out(held) for name, held in client_data.items()}
        classes = tuple(c for c in build_steps(sites, scenario.task)[-1].classes if c != BACKGROUND)
        sites = {POOLED_SITE: Site(arrivals=(Arrival(step=0, classes=classes),))}
        client_data = {POOLED_SITE: pool(POOLED_SITE, list(client_data.values()), classes)}
    steps = build_steps(sites, scenario.task)
    return Plan(scenario, sites, steps, client_data, scored_only=scored_only)


def _under(where: Location, parent: Location) -> bool:
    return bool(parent) and where[: len(parent)] == parent


def _is_inherited(problem: Problem, problems: Sequence[Problem]) -> bool:
    """Whether a site's own data only repeat a fault of the scenario's size or split."""
    where, cause = problem
    shared = where[:1] == ("sites",) and where[2:4] in (("data", "split"), ("data", "image_size"))
    return shared and (where[2:], cause) in problems


def describe(origin: str, where: Location, cause: str) -> str:
    """Put a problem into words, after its file and its dotted key."""
    return ": ".join(filter(None, (origin, ".".join(map(str, where)), cause)))


def _emptiness(plan: Plan) -> Iterator[Problem]:
    """A site may have no image, but a run in which nothing can be learnt or scored is a mistake."""
    held: Sequence[ClientData] = list(plan.client_data.values())
    if not any(delivery.items for one in held for delivery in one.deliveries):
        yield ("sites",), "no training image arrives at any site"
    elif not any(one.items["test"] for one in held):
        key = "folds" if plan.scenario.data.split.folds else "test"
        yield ("data", "split", key), "no site is left with a test image"
