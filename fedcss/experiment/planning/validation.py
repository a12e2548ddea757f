"""Validate a draft's keys, and save as much as possible of a faulty one."""

import copy
from typing import Any, get_args

from pydantic import ValidationError

from fedcss.core.labels import Task
from fedcss.experiment.planning.drafts import Draft
from fedcss.scenario.options import Location, Problem, problems_of
from fedcss.scenario.schema import Scenario


def validate(draft: Draft) -> tuple[Scenario | None, list[Problem]]:
    """The problems of a document's keys, and the scenario that remains without those keys.

    What remains goes on to the later checks, so that a user hears of every problem at once.
    Any strategy will do for those.
    """
    document = copy.deepcopy(draft.document)
    first: list[Problem] = []
    while True:
        try:
            return Scenario.model_validate(document, context=draft.context), first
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
