"""What may cross a site's boundary: named arrays of a declared kind."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from torch import Tensor

Arrays: TypeAlias = dict[str, "Tensor"]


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

    def field_of(self, array: str) -> str | None:
        """The declared field that an array belongs to, if any."""
        matches = (field for field, pattern in self.fields.items() if fnmatchcase(array, pattern))
        return next(matches, None)


@dataclass(frozen=True)
class Payload:
    """The content of one message."""

    kind: str
    arrays: Arrays


WEIGHTS = Kind(
    "weights", {"count": "count", "buffers": "*.running_*", "parameters": "*"}, model_shaped=True
)
