"""Where the keys of a run were set: in which file, by an override, or by the sweep."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Provenance:
    """The dotted keys that each source set. A later source overrides an earlier one."""

    layers: tuple[frozenset[str], ...] = ()
    """The furthest ancestor's file comes first, and the sweep's values for this run last."""
    swept: frozenset[str] = frozenset()
    """The keys that the sweep sets in any of its runs."""

    def then(self, changes: Mapping[str, Any]) -> "Provenance":
        """Add a later source."""
        return Provenance((*self.layers, frozenset(leaves(changes))), self.swept)

    def is_left_over(self, key: str, deciders: Iterable[str]) -> bool:
        """Say whether a key was set before the last of the keys that decide if it has an effect."""
        set_in = _last_to_set(key, self.layers)
        decided_in = (_last_to_set(one, (*self.layers[:-1], self.swept)) for one in deciders)
        return set_in < 0 or set_in < max(decided_in)


def leaves(document: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """List the dotted key of every value in a nested document."""
    for key, value in document.items():
        if isinstance(value, Mapping) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"


def is_within(key: str, group: str) -> bool:
    """Say whether a dotted key is another, or lies below it."""
    return key == group or key.startswith(f"{group}.")


def _last_to_set(key: str, layers: Iterable[frozenset[str]]) -> int:
    setters = (
        position
        for position, layer in enumerate(layers)
        if any(is_within(leaf, key) or is_within(key, leaf) for leaf in layer)
    )
    return max(setters, default=-1)
