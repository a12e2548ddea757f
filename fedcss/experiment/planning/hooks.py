"""Code in a user's strategy that would never run. It is found without torch."""

import ast
import difflib
import inspect
import sys
from collections.abc import Iterator, Sequence
from functools import cache

from pydantic import BaseModel

from fedcss.method.classification.base import StatisticsMethod
from fedcss.method.classification.networks import ClassificationMethod
from fedcss.method.protocol import Strategy, is_shipped
from fedcss.method.segmentation.base import SegmentationMethod
from fedcss.method.weights.base import WeightsMethod
from fedcss.scenario.options import Problem
from fedcss.scenario.timeline import Step

BASES = (SegmentationMethod, ClassificationMethod, StatisticsMethod)
MISSPELT = 0.8
"""How alike two names are, by difflib's ratio, from which one is taken for a slip."""


def hook_problems(strategy: Strategy, steps: Sequence[Step]) -> Iterator[Problem]:
    if is_shipped(type(strategy)):
        return
    causes = [*_skipped_losses(strategy, steps), *_switched_off(strategy)]
    causes += [cause for name in _unused(strategy) if (cause := _mistake(strategy, name))]
    yield from ((("strategy", "name"), f"{strategy.name}: {cause}") for cause in causes)


def hook_remarks(strategy: Strategy) -> Iterator[str]:
    if is_shipped(type(strategy)):
        return
    if isinstance(strategy, WeightsMethod) and strategy.has_first_objective():
        whose = "its own" if strategy.overrides("first_objective") else "the inherited"
        yield f"step 0 is trained with {whose} first_objective, and later steps with objective"
    for name in _unused(strategy):
        if inspect.isroutine(getattr(type(strategy), name, None)):
            yield f"the strategy's method {name} is not a hook, so fedcss does not call it"


def _skipped_losses(strategy: Strategy, steps: Sequence[Step]) -> Iterator[str]:
    """Besides `objective`, a shipped strategy may have terms of it to override, as PLOP does."""
    if not (isinstance(strategy, WeightsMethod) and strategy.has_first_objective()):
        return
    terms = sorted(_inherited(strategy) - _names(*BASES) - set(type(strategy).model_fields))
    for name in ("objective", *terms) if len(steps) == 1 else ():
        if strategy.overrides(name):
            advice = "remove `distils = True`" if strategy.distils else "remove first_objective"
            yield (
                f"its {name} would never run, as this scenario has only step 0, which is trained "
                f"with first_objective; add a step, or {advice}"
            )


def _switched_off(strategy: Strategy) -> Iterator[str]:
    """Hooks that are called only if another one says so."""
    segments = isinstance(strategy, SegmentationMethod)
    if segments and strategy.overrides("quantiles") and not strategy.distils:
        yield "its quantiles are those of the previous model, which needs `distils = True`"
    classifies = isinstance(strategy, ClassificationMethod)
    for hook in ("quota", "exemplar_share") if classifies and not strategy.keeps else ():
        if strategy.overrides(hook):
            yield f"its {hook} has no effect without exemplars; derive it from RehearsalMethod"
    for key, field in type(strategy).model_fields.items():
        if inspect.isfunction(field.default) or inspect.isfunction(vars(type(strategy)).get(key)):
            yield f"{key} is a scenario key, so a method of that name never runs; rename it"


def _unused(strategy: Strategy) -> list[str]:
    """The names that a user's classes define, and that neither they nor fedcss ever read."""
    if strategy.overrides("client"):
        return []  # Its own client may call anything.
    own = [one for one in type(strategy).__mro__ if issubclass(one, Strategy)]
    own = [one for one in own if not is_shipped(one)]
    read = {name for one in own for name in _attributes_read(one.__module__)}
    decorated = type(strategy).__pydantic_decorators__
    validators = {*decorated.field_validators, *decorated.model_validators}
    return sorted(_names(type(strategy)) - _inherited(strategy) - read - validators)


def _mistake(strategy: Strategy, name: str) -> str | None:
    """Why an unused name must have been meant as a hook. None if it may be for the user's use."""
    if near := difflib.get_close_matches(name, _inherited(strategy), 1, MISSPELT):
        return f"nothing uses its {name}; did you mean {near[0]}?"
    if owners := [base.__name__ for base in BASES if name in _names(base)]:
        return f"nothing uses its {name}, which is a hook only of a {owners[0]}"
    method = getattr(type(strategy), name, None)
    if inspect.isroutine(method):
        takes_batch = "batch" in inspect.signature(method).parameters
        if takes_batch or "loss" in name or "objective" in name:
            return f"nothing calls its {name}; a batch's loss is what objective returns"
    return None


def _inherited(strategy: Strategy) -> set[str]:
    return _names(*filter(is_shipped, type(strategy).__mro__))


def _names(*classes: type[BaseModel]) -> set[str]:
    """Their public methods, attributes and fields, apart from pydantic's."""
    names = {name for one in classes for name in (*dir(one), *getattr(one, "model_fields", ()))}
    return {name for name in names - set(dir(BaseModel)) if not name.startswith("_")}


@cache
def _attributes_read(module: str) -> set[str]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
