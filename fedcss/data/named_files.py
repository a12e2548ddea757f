"""The files that the keys of a plug-in name, on which its results may depend."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fedcss.core.seeds import digest
from fedcss.data.images import files_below
from fedcss.data.source import readable_digest
from fedcss.scenario.options import Options


def named_files_digest(*members: Options | None) -> str | None:
    """Hash the content of the files and folders that these members' own keys name, if any."""
    named = [path for member in members for path in _paths(dict(member or ()))]
    files = [file for path in named for file in (files_below(path) if path.is_dir() else [path])]
    # A path that leads nowhere is for the plug-in to judge: it may be optional.
    contents = [readable_digest(str(file)) if file.is_file() else None for file in files]
    return digest(contents) if files else None


def _paths(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from _paths(one)
