"""Classes that know nothing of fedcss, such as an `nn.Module`, as members of a family."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from math import inf
from typing import Annotated, Any, ClassVar, Self, get_type_hints

from pydantic import BeforeValidator, JsonValue, PydanticUserError, TypeAdapter, create_model
from pydantic_core import from_json

from fedcss.scenario.options import Options


class Wrapper(Options):
    """A member of a family that stands for a foreign class, whose parameters become its keys.

    Derive from this and from the family's base class, set `wraps`, and build the foreign object
    with `self.target(**self.arguments())`.
    """

    wraps: ClassVar[str]
    """The dotted path of the base of the foreign classes, such as `torch.nn.Module`."""
    supplied: ClassVar[tuple[str, ...]] = ()
    """The constructor's parameters that fedcss fills in, and that are therefore not keys."""
    stock: ClassVar[tuple[str, ...]] = ()
    """The beginnings of the dotted paths that count as part of fedcss, and so need no trust."""
    target: ClassVar[type[Any]]
    """The foreign class."""

    @classmethod
    @cache
    def around(cls, target: type) -> type[Self]:
        """Make the subclass that stands for one foreign class."""
        taken = {*cls.supplied, *cls.model_fields, *dir(cls)}
        keys: dict[str, Any] = {name: key for name, key in _keys(target) if name not in taken}
        made = create_model(
            target.__name__,
            __base__=cls,
            __module__=target.__module__,
            __doc__=target.__doc__,
            **keys,
        )
        made.target = target
        return made

    def arguments(self) -> dict[str, Any]:
        """Return the scenario's values for the constructor. The others keep their defaults."""
        fields, (base,) = type(self).model_fields, type(self).__bases__
        assert issubclass(base, Wrapper)
        own = (name for name in fields if name not in base.model_fields)
        return {
            name: value for name in own if (value := getattr(self, name)) != fields[name].default
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot import a class that `around` made, so it makes it again."""
        return _blank, (type(self).__base__, self.target), self.__getstate__()


def _blank(base: type[Wrapper], target: type) -> Wrapper:
    return object.__new__(base.around(target))


def _keys(target: type[Any]) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Give each parameter a type and a default. One that YAML cannot hold defaults to null."""
    hints = {}
    with suppress(NameError):  # An annotation may name what only a type checker imports.
        hints = get_type_hints(target.__init__, include_extras=True)
    for name, parameter in inspect.signature(target).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or name[0] == "_":
            continue
        kind, default = _field_type(hints.get(name, Any)), parameter.default
        if default is parameter.empty:
            yield name, (kind, ...)
        elif isinstance(default, bool | int | float | str) and default not in (inf, -inf):
            yield name, (kind, default)
        else:
            yield name, (kind | None, None)


def _field_type(hint: Any) -> Any:
    """Keep an annotation if a scenario can state such values. Otherwise take any plain value."""
    if hint is str:
        return str
    try:
        plain = hint is not Any and bool(TypeAdapter(hint).json_schema())
    except PydanticUserError:
        plain = False
    return Annotated[hint if plain else JsonValue, BeforeValidator(_typed)]


def _typed(value: Any) -> Any:
    """A scenario file leaves all values as text. Read numbers and switches as what they are."""
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, str):
        with suppress(ValueError):
            return from_json(value.lower(), allow_inf_nan=False)
    return value
