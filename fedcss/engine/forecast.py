"""What the privacy settings will keep from being learnt, found before anything trains."""

from collections.abc import Iterator

from fedcss.aggregators.base import aggregator_of
from fedcss.core.labels import BACKGROUND
from fedcss.core.payloads import WEIGHTS
from fedcss.data.view import training_view
from fedcss.engine.plan import Plan, masks_statistics, privacy_terms, strategy_of
from fedcss.method.weights.base import WeightsMethod
from fedcss.privacy.min_count import releasable
from fedcss.scenario.options import Problem
from fedcss.scenario.timeline import Step


def payload_conflicts(plan: Plan) -> Iterator[Problem]:
    """Every payload must be covered by each defence that is turned on, whatever its base class."""
    scenario, strategy = plan.scenario, strategy_of(plan.scenario)
    name, kinds = strategy.name, [kind.name for kind in strategy.uploads]
    if WEIGHTS.name in kinds[1:] or len(set(kinds)) < len(kinds):
        cause = f"{name} must declare each kind in `uploads` once, and WEIGHTS first"
        yield ("strategy", "name"), cause
    if scenario.privacy.dp and (kinds[1:] or strategy.defines("extra_uploads")):
        extra = f"'{kinds[1]}'" if kinds[1:] else "extra_uploads"
        cause = f"accounts for one payload in a round, so {name}'s {extra} would escape it"
        yield ("privacy", "dp"), cause
    for kind in strategy.uploads if masks_statistics(scenario) else ():
        if kind != WEIGHTS and not kind.additive:
            cause = f"gives the server only a sum, and {name}'s '{kind.name}' does not add"
            yield ("privacy", "secure_aggregation"), cause
    if _hides_senders(plan) and strategy.defines("personalise"):
        cause = f"gives the server only the sites' sum, from which {name} cannot personalise"
        yield ("privacy",), cause


def payload_remarks(plan: Plan) -> Iterator[str]:
    """Say what the server will not be shown, where a strategy's author may expect it to be."""
    strategy = strategy_of(plan.scenario)
    if isinstance(strategy, WeightsMethod) and strategy.uploads and not strategy.shares:
        yield "the strategy's uploads lack WEIGHTS, so each site trains a network of its own"
    if _hides_senders(plan) and strategy.defines("aggregate"):
        yield (
            "the strategy's aggregate gets one sum of each kind, from the sender 'all', so it "
            "cannot weigh one site against another"
        )


def _hides_senders(plan: Plan) -> bool:
    privacy = plan.scenario.privacy
    return bool(privacy.secure_aggregation or (privacy.dp and not privacy.record_dp))


def budget_conflicts(plan: Plan) -> Iterator[Problem]:
    """A budget must pay for at least one upload."""
    scenario, terms = plan.scenario, privacy_terms(plan.scenario, plan.steps)
    if not (terms and terms.dp.budget):
        return
    cheapest = terms.epsilon(min(strategy_of(scenario).exposures(scenario, s) for s in plan.steps))
    if cheapest > terms.dp.budget:
        cure = "raise noise_multiplier" if terms.dp.noise_multiplier else "lower epsilon"
        cause = (
            f"a single upload costs an epsilon of {cheapest:.3g}, so no site could send anything; "
            f"raise the budget, or {cure}"
        )
        yield ("privacy", "dp", "budget"), cause


def secure_sum_remarks(plan: Plan) -> Iterator[str]:
    """What secure aggregation will withhold even if every site answers.

    Under differential privacy this rests on the scenario alone, and tells nothing about the data.
    """
    scenario, strategy = plan.scenario, strategy_of(plan.scenario)
    if not scenario.privacy.secure_aggregation:
        return
    for step in plan.steps:
        present = [name for name, site in plan.sites.items() if site.present(step.index)]
        if isinstance(strategy, WeightsMethod) and strategy.shares:
            rows = {site: _trained_rows(plan, site, step, strategy.marginal) for site in present}
            parts = {site: names for site, names in rows.items() if names is not None}
            if len(parts) == 1:
                yield (
                    f"step {step.index}: only {next(iter(parts))} has images to train on, so "
                    "secure aggregation withholds its weights and nothing is learnt"
                )
                continue
        else:
            parts = {site: _summed_classes(plan, site, step) for site in present}
        for name in step.classes:
            if len(sites := [site for site in parts if name in parts[site]]) == 1:
                yield (
                    f"step {step.index}: only {sites[0]} contributes to '{name}', so secure "
                    "aggregation withholds it and the class is not learnt at this step"
                )


def _summed_classes(plan: Plan, site: str, step: Step) -> set[str]:
    view, privacy = plan.arriving(site, step), plan.scenario.privacy
    return set(view.labelled if privacy.dp else releasable(view.group_counts(), privacy.min_count))


def _trained_rows(plan: Plan, site: str, step: Step, marginal: bool) -> set[str] | None:
    """The classes whose classifier rows a site trains, or None if it has nothing to train on."""
    scenario = plan.scenario
    view = training_view(plan.source, plan.client_data[site], step.index, retained=True)
    examples = list(view.examples)
    if strategy_of(scenario).keeps:
        examples += [
            one for s in plan.steps[: step.index] for one in plan.arriving(site, s).examples
        ]
    if not (examples or scenario.privacy.dp):
        return None
    if not marginal:
        return set(step.classes)
    rows = {*step.old, *view.labelled}
    if aggregator_of(scenario).class_aware and not scenario.privacy.dp:
        rows &= {name for example in examples for name in example.classes}
    return rows | {BACKGROUND}
