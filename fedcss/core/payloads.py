"""What may cross a site's boundary: named arrays of a declared kind."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from fedcss.core.labels import class_key, class_name

if TYPE_CHECKING:
    from torch import Tensor

Arrays: TypeAlias = dict[str, "Tensor"]
T = TypeVar("T")

MEMORY = "server."
"""The server keeps arrays with this prefix beside the model, and never sends them."""
STATE = f"{MEMORY}strategy."
"""The part of the server's memory that is the strategy's own, and that outlasts a step."""
OF_KIND = "::"
"""What follows a kind's name in an array's name, where several payloads share a file."""


@dataclass(frozen=True)
class Kind:
    """A declaration of one kind of payload: its name, its arrays, and how defences treat them."""

    name: str
    """What `messages.csv` and `Payload.kind` call it."""
    fields: Mapping[str, str]
    """Each field, with the pattern that the names of its arrays match. The first match counts."""
    per_class: bool = False
    """Arrays are named `<class key>/...`, and those of a small class are withheld."""
    model_shaped: bool = False
    """Apart from `count`, an upload holds only names and shapes that the global model has.

    Like weights, it is sent however few groups the site has.
    """

    scales: Mapping[str, float] = field(default_factory=dict)
    """Set for sums over images, to each field of which one unit adds a norm of at most 1.

    Under differential privacy, a field with twice the scale gets half the noise.
    """
    additive: bool = False
    """The server needs only the sum of all sites' arrays, which have the same names and shapes."""

    def field_of(self, array: str) -> str | None:
        """Return the declared field that an array belongs to, if any."""
        matches = (name for name, pattern in self.fields.items() if fnmatchcase(array, pattern))
        return next(matches, None)


@dataclass(frozen=True)
class Payload:
    """The content of one message: some named arrays, of a kind that the strategy declares."""

    kind: str
    """The name of its `Kind`."""
    arrays: Arrays
    groups: Mapping[str, float] | None = None
    """The groups that each class rests on, unless they are all those that the site now has.

    Under differential privacy, one image may move the counts of the classes by a norm of at most 1.
    """
    sender: str = ""
    """At the server, the site that sent it, or `all` if the server may see only the sites' sum."""

    @classmethod
    def of_classes(cls, kind: str, classes: Mapping[str, Arrays]) -> Self:
        """Make a payload of a per-class kind, from each class's name and its arrays by field."""
        return cls(kind, flatten({class_key(name): one for name, one in classes.items()}))

    @property
    def classes(self) -> dict[str, Arrays]:
        """The arrays of a per-class kind, by the class's name and then by field."""
        return {class_name(key): one for key, one in by_class(self.arrays).items()}


def per_class_kind(name: str, fields: Iterable[str], **traits: Any) -> Kind:
    """Declare a payload that has these fields for each class. `traits` are those of a `Kind`."""
    return Kind(name, {one: f"*/{one}" for one in fields}, per_class=True, **traits)


def packed(payloads: Iterable[Payload], plain: str = "") -> Arrays:
    """Put payloads of different kinds into one set of arrays. The kind `plain` keeps its names."""
    return {
        name if one.kind == plain else one.kind + OF_KIND + name: array
        for one in payloads
        for name, array in one.arrays.items()
    }


def unpacked(arrays: Arrays, plain: str = "") -> list[Payload]:
    """Return the payloads that `packed` has put together."""
    kinds: dict[str, Arrays] = {}
    for whole, array in arrays.items():
        kind, _, name = whole.rpartition(OF_KIND)
        kinds.setdefault(kind or plain, {})[name] = array
    return [Payload(kind, one) for kind, one in kinds.items()]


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
    """Put a prefix before the name of each array."""
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, T]) -> dict[str, T]:
    """The reverse of `prefixed`. Other arrays are left out."""
    return {name[len(prefix) :]: a for name, a in arrays.items() if name.startswith(prefix)}


def without(prefix: str, arrays: Arrays) -> Arrays:
    """Leave out the arrays whose names begin with a prefix."""
    return {name: array for name, array in arrays.items() if not name.startswith(prefix)}


WEIGHTS = Kind(
    "weights", {"count": "count", "buffers": "*.running_*", "parameters": "*"}, model_shaped=True
)
"""A network's arrays. In an upload, `count` is the site's weight in their mean."""
