"""What the privacy settings will keep from being learnt, found before anything trains."""

from collections.abc import Iterator

from fedcss.aggregators.base import aggregator_of
from fedcss.core.labels import BACKGROUND
from fedcss.data.view import training_view
from fedcss.engine.plan import Plan, privacy_terms, strategy_of
from fedcss.method.weights.base import WeightsMethod
from fedcss.privacy.min_count import releasable
from fedcss.scenario.options import Problem
from fedcss.scenario.timeline import Step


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
        if isinstance(strategy, WeightsMethod):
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
    view = training_view(plan.source, plan.holdings[site], step.index, retained=True)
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
