"""What a run tells whoever is waiting for it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """A report that a run has done `done` of its `total` stages, and what it is doing now."""

    run: str
    done: int
    total: int
    activity: str


@dataclass(frozen=True)
class Note:
    """Something that the user should read."""

    run: str
    text: str


@dataclass(frozen=True)
class Outcome:
    """A run has ended: without problems, it is complete."""

    run: str
    problems: tuple[str, ...] = ()
    bad_input: bool = False


Event = Progress | Note | Outcome
Notify = Callable[[Event], None]
