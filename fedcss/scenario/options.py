"""The base of every group of scenario keys, and the field types that they share."""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

Location = tuple[str | int, ...]
Problem = tuple[Location, str]


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that a name is unknown, and offer the nearest known name or else all of them."""
    by_folded = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        return f"unknown {what} '{name}'; did you mean '{by_folded[nearest[0]]}'?"
    choices = list(by_folded.values())
    listing = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return f"unknown {what} '{name}'; choose from {listing}"


def invalid(problems: Iterable[Problem]) -> ValidationError:
    """An error for a validator to raise, with each problem at its own key."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError("problem", "{cause}", {"cause": cause}), loc=where, input=None
        )
        for where, cause in problems
    ]
    return ValidationError.from_exception_data("scenario", details)


def problems_of(error: ValidationError) -> list[Problem]:
    """Every problem that a validation found."""
    return [
        (detail["loc"], detail["msg"].removeprefix("Value error, ")) for detail in error.errors()
    ]


class Options(BaseModel):
    """Frozen settings that refuse an unknown key and suggest the nearest known one."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="wrap")
    @classmethod
    def _explain(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return validate(value)
        except ValidationError as error:
            plain = {"missing": "this key is required", "model_type": "expected keys and values"}
            raise invalid(
                (where, unknown("key", where[-1], cls.model_fields))
                if detail["type"] == "extra_forbidden"
                else (where, plain.get(detail["type"], cause))
                for detail, (where, cause) in zip(error.errors(), problems_of(error), strict=True)
            ) from None


def groups_in(value: Any, where: Location = ()) -> Iterator[tuple[Location, Options]]:
    """List every group of keys within some options, with its place, the outer ones first."""
    parts: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, Options):
        yield where, value
        parts = value
    elif isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    for key, part in parts:
        yield from groups_in(part, (*where, key))


Find = Callable[[str, object, str | None, "Context"], tuple[str, type[Options]]]
"""Given a family, such as "strategy", what a scenario calls a member, and the task, it returns the
member's full name and its class. If there is none, it raises a ValueError."""


@dataclass(frozen=True)
class Context:
    """What validation needs to know beyond the document itself."""

    find: Find | None = None
    """Looks up the class that a key such as `strategy.name` picks."""
    folder: Path = field(default_factory=Path)
    """Where the document's relative paths start."""
    typed: frozenset[str] = frozenset()
    """Values given outside the document. As paths, they start at the working folder."""

    def locate(self, value: str | Path, within: str | None = None) -> Path:
        """Expand `${VARIABLE}` and `~` in a path, and make it absolute.

        `within` is the key's whole value, if the path is only a part of it.
        """
        for variable in re.findall(r"\$\{(\w+)\}", str(value)):
            if variable not in os.environ:
                raise ValueError(f"the environment variable {variable} is not set")
        path = Path(os.path.expandvars(value)).expanduser()
        if (within or str(value)) not in self.typed:
            path = self.folder / path
        return path.absolute().parent.resolve() / path.absolute().name


@dataclass(frozen=True)
class Choice(BeforeValidator):
    """The validator that `chosen` makes. It marks a field as one that picks from a family."""

    family: str = ""


def chosen(family: str, key: str, default: str | None = None, **by_task: str) -> Choice:
    """Validate a group of keys against the class that its `key` names, such as `strategy.name`.

    A name alone stands for a group with no other key. A task may have a default of its own.
    """

    def choose(value: Any, info: ValidationInfo) -> Any:
        context = info.context
        if value is None or (isinstance(value, Options) and not context):
            return value
        assert isinstance(context, Context) and context.find
        if isinstance(value, Options):
            value = dict(value) | {key: type(value)}
        if not isinstance(value, Mapping):
            value = {key: value}
        task = (info.data or {}).get("task")
        if (name := value.get(key, by_task.get(str(task), default))) is None:
            raise invalid([((key,), "this key is required")])
        try:
            name, member = context.find(family, name, task, context)
        except ValueError as error:
            raise invalid([((key,), str(error))]) from None
        return member.model_validate({**value, key: name}, context=context)

    return Choice(choose, family=family)


def resolve_path(value: Any, info: ValidationInfo) -> Path:
    """Validate a path. Outside a scenario file, a relative one starts at the working folder."""
    if not isinstance(value, str | Path):
        raise ValueError("expected a path")
    context = info.context if isinstance(info.context, Context) else Context()
    return context.locate(value)


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


LocalPath = Annotated[Path, BeforeValidator(resolve_path)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list), Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
