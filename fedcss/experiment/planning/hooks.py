"""Code in a user's plug-in that would never run. It is found without torch."""

import ast
import difflib
import inspect
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from functools import cache

from pydantic import BaseModel

from fedcss.core.payloads import Kind
from fedcss.experiment.planning.plugins import Plugin, uses_of
from fedcss.method.classification.base import StatisticsMethod
from fedcss.method.classification.networks import ClassificationMethod
from fedcss.method.protocol import Strategy, is_shipped
from fedcss.method.segmentation.base import SegmentationMethod
from fedcss.method.weights.base import WeightsMethod
from fedcss.scenario.options import Options, Problem
from fedcss.scenario.settings import Settings
from fedcss.scenario.timeline import Step
from fedcss.scenario.wrapper import Wrapper

BASES = (SegmentationMethod, ClassificationMethod, StatisticsMethod)
MISSPELT = 0.8
"""How alike two names are, by difflib's ratio, from which one is taken for a slip."""


def declaration_problems(strategy: Strategy) -> Iterator[Problem]:
    """Find kinds of payload that are missing or in no tuple. All other checks read them."""
    for name in ("uploads", "downloads"):
        kinds = getattr(strategy, name, None)
        if not (isinstance(kinds, Sequence) and all(isinstance(one, Kind) for one in kinds)):
            cause = f"must declare a tuple of kinds of payload, as in `{name} = (KIND,)`"
            yield ("strategy", "name"), f"{strategy.name} {cause}"


def hook_problems(settings: Settings, steps: Sequence[Step]) -> Iterator[Problem]:
    """Find what a user has written into any plug-in as a hook, though nothing would call it."""
    for use in uses_of(settings):
        where, member, plugin = use
        causes = [*_hidden_by_keys(member)]
        if isinstance(member, Strategy):
            causes += [*_skipped_losses(member, steps), *_switched_off(member)]
        unused = _unused(member, plugin)
        causes += [cause for name in unused if (cause := _mistake(member, name))]
        for cause in causes:
            yield (*where, plugin.family.key), f"{use.name}: {cause}"


def hook_remarks(settings: Settings) -> Iterator[str]:
    """Say which loss trains step 0, and which methods of a plug-in are never called."""
    for _, member, plugin in uses_of(settings):
        if isinstance(member, WeightsMethod) and member.has_first_objective():
            whose = "its own" if member.overrides("first_objective") else "the inherited"
            yield f"step 0 is trained with {whose} first_objective, and later steps with objective"
        for name in _unused(member, plugin):
            if inspect.isroutine(getattr(type(member), name, None)):
                method = f"the {plugin.family.name}'s method {name}"
                yield f"{method} is not a hook, so fedcss does not call it"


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


def _hidden_by_keys(member: Options) -> Iterator[str]:
    for key, field in type(member).model_fields.items():
        if inspect.isfunction(field.default) or inspect.isfunction(vars(type(member)).get(key)):
            yield f"{key} is a scenario key, so a method of that name never runs; rename it"


def _unused(member: Options, plugin: Plugin) -> list[str]:
    """The names that a user's classes define, and that neither they nor fedcss ever read."""
    if isinstance(member, Strategy) and member.overrides("client"):
        return []  # Its own client may call anything.
    if isinstance(member, Wrapper):
        own = [one for one in member.target.__mro__ if plugin.code.defines(one)]
        names = {name for one in own for name in vars(one) if not name.startswith("_")}
    else:
        own = [one for one in type(member).__mro__ if issubclass(one, Options)]
        own, names = [one for one in own if not is_shipped(one)], _names(type(member))
    read = {name for one in own for name in _attributes_read(one.__module__)}
    decorated = type(member).__pydantic_decorators__
    validators = {*decorated.field_validators, *decorated.model_validators}
    return sorted(names - _inherited(member) - read - validators)


def _mistake(member: Options, name: str) -> str | None:
    """Why an unused name must have been meant as a hook. None if it may be for the user's use."""
    if near := difflib.get_close_matches(name, _inherited(member), 1, MISSPELT):
        return f"nothing uses its {name}; did you mean {near[0]}?"
    if not isinstance(member, Strategy):
        return None
    if owners := [base.__name__ for base in BASES if name in _names(base)]:
        return f"nothing uses its {name}, which is a hook only of a {owners[0]}"
    method = getattr(type(member), name, None)
    if inspect.isroutine(method):
        takes_batch = "batch" in inspect.signature(method).parameters
        if takes_batch or "loss" in name or "objective" in name:
            return f"nothing calls its {name}; a batch's loss is what objective returns"
    return None


def _inherited(member: Options) -> set[str]:
    """The hooks of its base classes. Those of a foreign base are its abstract methods."""
    if isinstance(member, Wrapper):
        return set(getattr(pkgutil.resolve_name(member.wraps), "__abstractmethods__", ()))
    return _names(*filter(is_shipped, type(member).__mro__))


def _names(*classes: type[BaseModel]) -> set[str]:
    """Their public methods, attributes and fields, apart from pydantic's."""
    declared = "model_fields", "__class_vars__"  # `dir` lacks those that have no value.
    names = {name for one in classes for kind in declared for name in getattr(one, kind, ())}
    names.update(*map(dir, classes))
    return {name for name in names - set(dir(BaseModel)) if not name.startswith("_")}


@cache
def _attributes_read(module: str) -> set[str]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
