"""From drafts to plans, finding every problem before anything trains."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from fedcss.core.errors import InputError
from fedcss.core.labels import BACKGROUND
from fedcss.core.machine import cpu_count, gpu_count
from fedcss.core.seeds import digest
from fedcss.data.partition import Holdings, partition, pool
from fedcss.data.source import Item
from fedcss.engine.plan import Plan, source_of, strategy_of
from fedcss.experiment.drafts import Draft, drafts, scenario_files
from fedcss.experiment.validation import validate
from fedcss.scenario.document import read_document
from fedcss.scenario.options import Location, Problem, problems_of
from fedcss.scenario.population import list_sites
from fedcss.scenario.schema import Arrival, Population, Scenario, Site
from fedcss.scenario.settings import Resources
from fedcss.scenario.timeline import build_steps, timeline_problems
from fedcss.store.files import file_name

POOLED_SITE = "pooled"
MOST_LISTED = 40

Reference = str | Path | Scenario
Where = Literal["local", "cluster", "deployed"]
"""Only a local run is checked against this machine, and a deployed one has no data here."""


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
        more = [f"... and {len(problems) - MOST_LISTED} more"] * (len(problems) > MOST_LISTED)
        raise InputError(*problems[:MOST_LISTED], *more)
    return list(plans.values())


def _drafts(
    references: Iterable[Reference], overrides: Mapping[str, Any], problems: list[str]
) -> Iterator[Draft]:
    for reference in references:
        try:
            if isinstance(reference, Scenario):
                yield from drafts(reference.name, reference.model_dump(), Path(), overrides)
                continue
            files = scenario_files(reference)
        except InputError as error:
            problems += error.problems
            continue
        for origin, path in files.items():
            try:
                document = {"name": path.stem, **read_document(path)}
                yield from drafts(origin, document, path.parent, overrides)
            except InputError as error:
                problems += error.problems


@dataclass
class Planner:
    """Reads each catalogue, and makes each partition, once for a whole batch."""

    where: Where
    catalogues: dict[str, list[Item]] = field(default_factory=dict)
    partitions: dict[str, dict[str, Holdings]] = field(default_factory=dict)

    def plan(self, draft: Draft) -> Plan:
        scenario, problems = validate(draft)
        plan = None
        if scenario:
            later: list[Problem] = []
            plan = self._plan(scenario, later)
            # What was left out to get this far must not be reported again as missing.
            problems += [p for p in later if not any(_under(at, p[0]) for at, _ in problems)]
        if problems or not plan:
            raise InputError(*(_describe(draft.origin, *problem) for problem in problems))
        return plan

    def _plan(self, scenario: Scenario, problems: list[Problem]) -> Plan | None:
        sites = sites_of(scenario)
        known = source_of(scenario).class_names(scenario.task)
        problems += timeline_problems(sites, scenario.task, known)
        if self.where == "deployed":
            if strategy_of(scenario).pooled:
                problems.append((("strategy", "name"), "real sites cannot pool their images"))
            return None if problems else make_plan(scenario, sites, {})
        if self.where == "local":
            problems += _resource_problems(scenario.resources)
        if scenario.model.pretrained:  # Otherwise nothing here needs torch, and `check` is quick.
            try:
                strategy_of(scenario).check(scenario)
            except InputError as error:
                problems += [((), problem) for problem in error.problems]
        try:
            items, holdings = self._partition(scenario, sites)
        except InputError as error:
            problems += [(("data", "root"), problem) for problem in error.problems]
        except ValidationError as error:
            problems += problems_of(error)
        if problems:
            return None
        held = sum(len(part) for one in holdings.values() for part in one.items.values())
        plan = replace(make_plan(scenario, sites, holdings), unheld=len(items) - held)
        problems += _emptiness(plan)
        return plan

    def _partition(
        self, scenario: Scenario, sites: Mapping[str, Site]
    ) -> tuple[list[Item], dict[str, Holdings]]:
        source = source_of(scenario)
        data = digest(scenario.task, source.model_dump(exclude={"split"}))
        if data not in self.catalogues:
            self.catalogues[data] = source.catalogue(scenario.task)
        key = digest(data, source.split, list(sites.items()), scenario.retain)
        if key not in self.partitions:
            items = self.catalogues[data]
            self.partitions[key] = partition(items, sites, source.split, scenario.retain)
        return self.catalogues[data], self.partitions[key]


def sites_of(scenario: Scenario) -> Mapping[str, Site]:
    if not isinstance(scenario.sites, Population):
        return scenario.sites
    known = source_of(scenario).class_names(scenario.task)
    return list_sites(scenario.sites, known, scenario.data.split.seed)


def make_plan(
    scenario: Scenario, sites: Mapping[str, Site], holdings: Mapping[str, Holdings]
) -> Plan:
    if strategy_of(scenario).pooled:
        classes = tuple(c for c in build_steps(sites, scenario.task)[-1].classes if c != BACKGROUND)
        sites = {POOLED_SITE: Site(arrivals=(Arrival(step=0, classes=classes),))}
        holdings = {POOLED_SITE: pool(POOLED_SITE, list(holdings.values()), classes)}
    return Plan(scenario, sites, build_steps(sites, scenario.task), holdings)


def _under(where: Location, parent: Location) -> bool:
    return bool(parent) and where[: len(parent)] == parent


def _describe(origin: str, where: Location, cause: str) -> str:
    return ": ".join(filter(None, (origin, ".".join(map(str, where)), cause)))


def _resource_problems(resources: Resources) -> Iterator[Problem]:
    cpus, gpus = resources.cpus_per_site, resources.gpus_per_site
    if cpus and cpus > cpu_count():
        yield ("resources", "cpus_per_site"), f"asks for {cpus}, but this machine has {cpu_count()}"
    if gpus and gpus > gpu_count():
        yield (
            ("resources", "gpus_per_site"),
            f"asks for {gpus:g}, but this machine has {gpu_count()}",
        )


def _emptiness(plan: Plan) -> Iterator[Problem]:
    """A site may have no image, but a run in which nothing can be learnt or scored is a mistake."""
    held: Sequence[Holdings] = list(plan.holdings.values())
    if not any(delivery.items for one in held for delivery in one.deliveries):
        yield ("sites",), "no training image arrives at any site"
    elif not any(one.items["test"] for one in held):
        yield ("data", "split", "test"), "no site is left with a test image"
