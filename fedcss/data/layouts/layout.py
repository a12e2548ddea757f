"""What `init` has made of a folder."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedcss.core.labels import Task

MOST_NAMED = 4


@dataclass
class Layout:
    """What `init` has worked out about a folder: its task, and the keys that will read it."""

    task: Task
    data: dict[str, Any]
    """The keys of `data`."""
    comments: dict[str, str] = field(default_factory=dict)
    """What the scenario says beside some of those keys."""
    doubts: list[str] = field(default_factory=list)
    """What only the user can settle. The scenario is written, but `init` stops."""


def some(names: Collection[str]) -> str:
    """The first few names, for a message."""
    listing = ", ".join(sorted(names)[:MOST_NAMED])
    return listing + ", ..." if len(names) > MOST_NAMED else listing


def by_subfolder(folder: Path, paths: Sequence[Path]) -> dict[str, list[Path]]:
    """The files below each subfolder. Those in `folder` itself are left out."""
    found: dict[str, list[Path]] = {}
    for path in paths:
        if path.parent != folder:
            found.setdefault(path.relative_to(folder).parts[0], []).append(path)
    return found
