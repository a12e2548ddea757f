"""What may cross a site's boundary: named arrays of a declared kind."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from torch import Tensor

Arrays: TypeAlias = dict[str, "Tensor"]

MEMORY = "server."
"""The server keeps arrays with this prefix beside the model, and never sends them."""


@dataclass(frozen=True)
class Kind:
    """A declaration of one kind of message."""

    name: str
    fields: Mapping[str, str]
    """Each field, with the pattern that the names of its arrays match. The first match counts."""
    per_class: bool = False
    """Arrays are named `<class key>/...`, and those of a small class are withheld."""
    model_shaped: bool = False
    """Apart from `count`, an upload holds only names and shapes that the global model has."""

    scales: Mapping[str, float] = field(default_factory=dict)
    """Set for sums over images, to each field of which one unit adds a norm of at most 1.

    Under differential privacy, a field with twice the scale gets half the noise.
    """
    additive: bool = False
    """The server needs only the sum of all sites' arrays, which have the same names and shapes."""

    def field_of(self, array: str) -> str | None:
        """The declared field that an array belongs to, if any."""
        matches = (name for name, pattern in self.fields.items() if fnmatchcase(array, pattern))
        return next(matches, None)


@dataclass(frozen=True)
class Payload:
    """The content of one message."""

    kind: str
    arrays: Arrays
    groups: Mapping[str, float] | None = None
    """The groups that each class rests on, unless they are all those that the site now has.

    Under differential privacy, one image may move the counts of the classes by a norm of at most 1.
    """


def per_class_kind(name: str, fields: Iterable[str], **traits: Any) -> Kind:
    return Kind(name, {one: f"*/{one}" for one in fields}, per_class=True, **traits)


def flatten(summaries: Mapping[str, Arrays]) -> Arrays:
    """From arrays by class key and field, to arrays named `<class key>/<field>`."""
    return {f"{key}/{name}": a for key, one in summaries.items() for name, a in one.items()}


def by_class(arrays: Arrays) -> dict[str, Arrays]:
    """The reverse of `flatten`. Arrays that belong to no class are left out."""
    summaries: dict[str, Arrays] = {}
    for name, array in arrays.items():
        key, slash, rest = name.partition("/")
        if slash:
            summaries.setdefault(key, {})[rest] = array
    return summaries


def added(terms: Iterable[Arrays]) -> Arrays:
    """Each array summed over the terms that have it, in their order."""
    total: Arrays = {}
    for term in terms:
        total |= {name: total[name] + a if name in total else a for name, a in term.items()}
    return total


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The reverse of `prefixed`. Other arrays are left out."""
    return {name[len(prefix) :]: a for name, a in arrays.items() if name.startswith(prefix)}


def without(prefix: str, arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if not name.startswith(prefix)}


WEIGHTS = Kind(
    "weights", {"count": "count", "buffers": "*.running_*", "parameters": "*"}, model_shaped=True
)
