"""Arrays that a site carries from round to round, and that a repeated round must find unchanged."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from fedcss.core.payloads import Arrays
from fedcss.store.arrays import load_arrays, save_arrays

VERSIONS = 4
"""A damaged checkpoint takes a run back by more than one round."""


@dataclass(frozen=True)
class ClientState:
    """Arrays that a site carries from round to round, in a folder.

    The newest few versions are kept, and the last one of each step, so that a repeated round finds
    what it found before.
    """

    folder: Path

    def keep(self, step: int, round_index: int, arrays: Arrays) -> None:
        save_arrays(path := self._file(step, round_index), arrays)
        for old in superseded(self.folder).intersection(self._files_before(path)[: 1 - VERSIONS]):
            old.unlink()

    def before(self, step: int, round_index: int) -> Arrays:
        """The newest from before a round, if there are any."""
        earlier = self._files_before(self._file(step, round_index))
        return load_arrays(earlier[-1]) if earlier else {}

    def _file(self, step: int, round_index: int) -> Path:
        return self.folder / f"{step:04}-{round_index:06}.safetensors"

    def _files_before(self, limit: Path) -> list[Path]:
        return sorted(path for path in self.folder.glob("*.safetensors") if path < limit)


def superseded(folder: Path) -> set[Path]:
    """Find the versions of any state below a folder that are not the last of their step."""
    versions = sorted(folder.rglob(f"{'[0-9]' * 4}-{'[0-9]' * 6}.safetensors"))
    return {
        path
        for path, following in pairwise(versions)
        if (path.parent, path.name[:4]) == (following.parent, following.name[:4])
    }
