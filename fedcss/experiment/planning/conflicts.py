"""Settings that are each valid, but cannot work together or on this machine."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

from fedcss.aggregators.base import aggregator_of
from fedcss.core.errors import InputError
from fedcss.core.labels import ALL, NEW, OLD
from fedcss.data.source import Source
from fedcss.engine.forecast import budget_conflicts, payload_conflicts, payload_remarks
from fedcss.engine.plan import Plan, strategy_of
from fedcss.experiment.planning.capacity import memory_problems, resource_problems
from fedcss.experiment.planning.hooks import hook_problems, hook_remarks
from fedcss.experiment.planning.training_keys import augmentation_problems, loss_remarks
from fedcss.experiment.planning.trials import try_networks
from fedcss.method.classification.base import FeatureClassifier
from fedcss.metrics.base import Metric
from fedcss.metrics.per_image import SHIPPED_METRICS
from fedcss.metrics.titles import is_reserved
from fedcss.scenario.options import Problem, unknown

Where = Literal["local", "cluster", "deployed"]
"""Only a local run is checked against this machine, and a deployed one has no data here."""

MOST_IN_A_SECURE_SUM = 4095


def conflicts(plan: Plan, where: Where) -> Iterator[Problem]:
    scenario, strategy = plan.scenario, strategy_of(plan.scenario)
    yield from _at_each_site(plan, lambda one: strategy.conflicts(one.scenario, one.steps))
    yield from _groups(plan)
    yield from _aggregator(plan)
    yield from payload_conflicts(plan)
    yield from _metrics(plan)
    yield from _at_each_site(plan, budget_conflicts)
    yield from _at_each_site(plan, augmentation_problems)
    for name, own in scenario.own_training.items():
        for key, cause in own.problems(scenario.training):
            yield ("sites", name, "training", *key), cause
    if scenario.privacy.secure_aggregation:
        yield from _secure_sums(plan)
    if plan.source.embedded:
        yield from _embeddings(plan)
    yield from hook_problems(scenario, plan.steps)
    if where == "local":
        yield from resource_problems(scenario.resources)
    if where == "deployed":
        if strategy.pooled:
            yield ("strategy", "name"), "real sites cannot pool their images"
        for name in scenario.external_sites:
            cause = "a hospital that takes no part needs no node; let it run `fedcss evaluate`"
            yield ("sites", name, "role"), cause
        if scenario.model.whitening and not scenario.model.whitening.file:
            yield ("model", "whitening"), "a real server has no public images; give it a file"
    if not (where == "deployed" and scenario.model.file):  # That file is on the sites' machines.
        try:
            kept_values = try_networks(plan)
        except InputError as error:
            yield from (((), problem) for problem in error.problems)
        else:
            if where == "local":
                yield from _at_each_site(plan, partial(memory_problems, kept_values=kept_values))


def cautions(plan: Plan) -> Iterator[str]:
    """What a user should know about the strategy before it runs."""
    strategy = strategy_of(plan.scenario)
    yield from strategy.remarks(plan.scenario)
    yield from payload_remarks(plan)
    yield from hook_remarks(plan.scenario)
    if plan.scenario.external_sites and strategy.personal(plan.scenario):
        lenders = ", ".join(f"{plan.lender(step)} at step {step.index}" for step in plan.steps)
        yield f"there is no global model, so external sites are scored with that of {lenders}"
    yield from loss_remarks(plan.scenario)


def _at_each_site(plan: Plan, check: Callable[[Plan], Iterable[Problem]]) -> Iterator[Problem]:
    """Check the scenario, and then each site that has training keys of its own."""
    yield from (common := list(check(plan)))
    for name in plan.scenario.own_training:
        for where, cause in check(replace(plan, scenario=plan.scenario.at_site(name))):
            if (where, cause) in common:
                continue
            if where[:1] == ("training",):
                yield ("sites", name, *where), cause
            else:
                yield where, f"with sites.{name}.training, {cause}"


def _aggregator(plan: Plan) -> Iterator[Problem]:
    """Ask the aggregator about a round with as few sites as may answer."""
    chances = plan.scenario.participation
    present = min(sum(s.present(step.index) for s in plan.sites.values()) for step in plan.steps)
    fewest = 1 if chances.dropout else max(1, chances.places(present))
    for cause in aggregator_of(plan.scenario).conflicts(fewest):
        yield ("aggregation", "name"), cause


def _groups(plan: Plan) -> Iterator[Problem]:
    classes = plan.steps[-1].classes
    for name, members in plan.scenario.evaluation.groups.items():
        where = ("evaluation", "groups", name)
        if name in (ALL, OLD, NEW, *classes):
            yield where, "this name is taken, by a class or by the result tables"
        yield from ((where, unknown("class", c, classes)) for c in members if c not in classes)


def _metrics(plan: Plan) -> Iterator[Problem]:
    task, keys = plan.scenario.task, set()
    for at, metric in enumerate(plan.scenario.evaluation.metrics):
        assert isinstance(metric, Metric)
        where = ("evaluation", "metrics", at)
        taken = is_reserved(metric.key) and type(metric) not in SHIPPED_METRICS.values()
        if task not in metric.tasks:
            yield where, f"{metric.key} is not a metric of {task}"
        elif taken or metric.key in keys:
            yield where, f"another metric has the key '{metric.key}'; give this one its own"
        keys.add(metric.key)


def _secure_sums(plan: Plan) -> Iterator[Problem]:
    for step in plan.steps:
        present = sum(site.present(step.index) for site in plan.sites.values())
        if not 1 < present * plan.scenario.participation.sample <= MOST_IN_A_SECURE_SUM:
            cause = (
                f"needs 2 to {MOST_IN_A_SECURE_SUM:,} sites in a round, unlike step {step.index}"
            )
            yield ("privacy", "secure_aggregation"), cause
            return


def _embeddings(plan: Plan) -> Iterator[Problem]:
    scenario = plan.scenario
    if not isinstance(scenario.strategy, FeatureClassifier):
        yield ("data", "embeddings"), "are for gmm, ncm, lda and ridge in classification"
    if scenario.evaluation.corruptions:
        yield ("evaluation", "corruptions"), "need images, and the data are embeddings"
    sources = [
        one for one in (scenario.data, *scenario.own_data.values()) if isinstance(one, Source)
    ]
    try:
        widths = {one.vectors([]).shape[1] if one.embedded else None for one in sources}
    except InputError:
        return  # The survey of the data says why.
    if len(widths) > 1:
        yield ("sites",), "every site needs embeddings of one length, or none does"
