"""Whether the scenario's losses and augmentations can work with a user's own code."""

import re
from collections.abc import Iterator
from typing import cast

from fedcss.augmentations.base import Augmentation
from fedcss.core.version import is_plug_in
from fedcss.engine.plan import Plan, strategy_of
from fedcss.experiment.planning.family import tasks_of
from fedcss.experiment.planning.plugins import plugins_of
from fedcss.scenario.options import Problem
from fedcss.scenario.schema import Scenario
from fedcss.scenario.wrapper import Wrapper

REACHES_THE_TERMS = re.compile(
    r"(?<!\bF)(?<!functional)\.cross_entropy\(|\.(first_objective|objective|label_loss)\("
)
"""A call of the batch's cross-entropy, or of a shipped loss that makes one."""


def augmentation_problems(plan: Plan) -> Iterator[Problem]:
    """Try each augmentation that is not fedcss's own. Only those need torch to be imported."""
    scenario = plan.scenario
    for at, augmentation in enumerate(scenario.training.augmentations):
        where = "training", "augmentations", at
        if scenario.task not in tasks_of(type(augmentation)):
            yield where, f"{augmentation.name} is not for {scenario.task}"
        elif is_plug_in(type(augmentation)) or isinstance(augmentation, Wrapper):
            from fedcss.method.weights.augmentation_trial import augmentation_fault

            if fault := augmentation_fault(cast(Augmentation, augmentation), scenario):
                yield where, f"{augmentation.name} {fault}"


def loss_remarks(scenario: Scenario) -> Iterator[str]:
    """Warn of loss keys that a user's `objective` would pass by."""
    strategy, plugin = strategy_of(scenario), plugins_of(scenario).get(("strategy",))
    if not (plugin and strategy.overrides("objective")):
        return
    if any(map(REACHES_THE_TERMS.search, plugin.code.sources.values())):
        return
    used = {
        "training.dice_weight": scenario.training.dice_weight,
        "training.focal_gamma": scenario.training.focal_gamma,
        "strategy.loss": getattr(strategy, "loss", None) == "san_ce",
    }
    for key in filter(used.get, used):
        yield f"{key} acts in batch.cross_entropy, which the strategy's objective does not call"
