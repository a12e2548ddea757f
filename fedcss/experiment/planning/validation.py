"""Validate a draft's keys, and save as much as possible of a faulty one."""

import copy
from typing import Any, get_args

from pydantic import ValidationError

from fedcss.core.labels import Task
from fedcss.engine.plan import strategy_of
from fedcss.experiment.planning.drafts import Draft
from fedcss.experiment.planning.hooks import declaration_problems
from fedcss.experiment.planning.idle_keys import idle_keys
from fedcss.experiment.planning.provenance import is_within
from fedcss.scenario.document import Document
from fedcss.scenario.options import Context, Location, Problem, problems_of
from fedcss.scenario.schema import Scenario


def validate(draft: Draft) -> tuple[Scenario | None, list[Problem]]:
    """Return the scenario that remains of a document without its faulty keys, and their problems.

    What remains goes on to the later checks, so that a user hears of every problem at once. A key
    that changes nothing is set back to its default, and is a problem unless it was left over.
    """
    document = copy.deepcopy(draft.document)
    scenario, problems = _salvage(document, draft.context)
    if scenario and (undeclared := list(declaration_problems(strategy_of(scenario)))):
        return None, problems + undeclared
    if problems or not scenario or not (idle := idle_keys(scenario)):
        return scenario, problems
    refused: list[Problem] = []
    for key, rule in idle.items():
        where = rule.location(key)
        if not any(is_within(key, other) for other in idle.keys() - {key}):
            _leave_out(document, where)
        if not draft.provenance.is_left_over(key, rule.deciders):
            refused.append((where, f"changes nothing, as {rule.reason}; remove it"))
    scenario, problems = _salvage(document, draft.context)
    return scenario, refused + problems


def _salvage(document: Document, context: Context) -> tuple[Scenario | None, list[Problem]]:
    """Delete faulty keys until the rest is valid. Any strategy will do for the later checks."""
    first: list[Problem] = []
    while True:
        try:
            return Scenario.model_validate(document, context=context), first
        except ValidationError as error:
            problems = problems_of(error)
        first = first or problems
        where = problems[-1][0]
        if where == ("strategy",) and document.get("task") in get_args(Task):
            document["strategy"] = {"name": "finetune"}
        elif not _leave_out(document, where):
            return None, first


def _leave_out(node: Any, where: Location) -> bool:
    """Delete a key or, if it is missing already, the nearest one above it."""
    if not (where and isinstance(node, dict | list)):
        return False
    key: Any = where[0]
    if key not in (range(len(node)) if isinstance(node, list) else node):
        return False
    if not _leave_out(node[key], where[1:]):
        del node[key]
    return True
