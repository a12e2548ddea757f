"""A family: the classes that one scenario key can pick from, such as the aggregators."""

import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, cast, get_args

from fedcss.core.labels import Task
from fedcss.scenario.options import Options
from fedcss.scenario.wrapper import Wrapper


@dataclass(frozen=True)
class Family:
    """One kind of plug-in. Declare it in `lookup.FAMILIES`, and pick from it with `chosen`."""

    name: str
    """What messages call a member, such as "aggregator"."""
    plural: str
    """Other packages offer members in the entry-point group `fedcss.<plural>`."""
    base: type[Options]
    """The class that every member derives from."""
    shipped: Mapping[str, type[Options] | list[type[Options]]]
    """By name, each of fedcss's own members, or a list with one for each task."""
    key: str = "name"
    """The key that names the member, among the member's other keys."""
    wrapper: type[Wrapper] | None = None
    """What makes a member of a class that does not derive from `base`."""

    @property
    def bases(self) -> str:
        """In words, the classes that a user's own member may derive from."""
        foreign = f" or {self.wrapper.wraps}" if self.wrapper else ""
        return f"{self.base.__module__}.{self.base.__name__}{foreign}"

    def members(self) -> list[tuple[str, type[Options]]]:
        """List the shipped members with their names."""
        return [
            (name, member)
            for name, one in self.shipped.items()
            for member in (one if isinstance(one, list) else [one])
        ]

    def adopt(self, target: Any) -> type[Options] | None:
        """Return a class as a member, wrapped if need be, or None if it is of another kind."""
        if not inspect.isclass(target):
            return None
        if issubclass(target, self.base):
            return target
        if self.wrapper and issubclass(target, pkgutil.resolve_name(self.wrapper.wraps)):
            return self.wrapper.around(cast(Any, target))
        return None

    def defined_in(self, module: ModuleType, task: str | None = None) -> list[type[Options]]:
        """List a module's complete members for a task. Foreign classes count if there is none."""
        found = complete_classes(module, self.base) or filter(
            None, map(self.adopt, complete_classes(module, object))
        )
        return suiting(found, task)

    def is_stock(self, dotted: str) -> bool:
        """Say whether a dotted path names a foreign class that is installed with fedcss."""
        return bool(self.wrapper and dotted.startswith(self.wrapper.stock))


def complete_classes(module: ModuleType, base: type) -> list[type[Any]]:
    """List the subclasses of `base` that a module defines, apart from abstract ones."""
    classes = dict.fromkeys(one for _, one in inspect.getmembers(module, inspect.isclass))
    return [
        one
        for one in classes
        if issubclass(one, base)
        and one.__module__ == module.__name__
        and not inspect.isabstract(one)
    ]


def tasks_of(member: type[Options]) -> tuple[Task, ...]:
    """A member may declare its `task` or its `tasks`. If it does not, it suits both."""
    declared = (member.task,) if hasattr(member, "task") else getattr(member, "tasks", ())
    return declared or get_args(Task)


def suiting(members: Iterable[type[Options]], task: str | None) -> list[type[Options]]:
    """Keep the members for a task, or all of them if the task is not known."""
    return [one for one in members if task in (None, *tasks_of(one))]
