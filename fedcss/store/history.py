"""What a run keeps of each finished step, so that another run can go on from there."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from fedcss.core.errors import DamagedFileError
from fedcss.core.payloads import MEMORY, Arrays, prefixed, under
from fedcss.core.seeds import file_digest
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.client_state import superseded
from fedcss.store.files import write_bytes
from fedcss.store.journal import Entry
from fedcss.store.run_folder import RunFolder

LASTING = ("shelf", "own")
"""The folders of a site whose files outlast a step."""

SiteFiles = dict[str, dict[str, str]]
"""For each site, the digest of each lasting file, by its path within the site's folder."""


@dataclass(frozen=True)
class StepRecord:
    """One step whose rounds are done. Its model is in the audit's record."""

    entries: list[Entry]
    """The journal's entries for the opening of the step and for each of its rounds."""
    trained: SiteFiles | None = None
    """The sites' files after the last round, if they are known."""
    closed: SiteFiles | None = None
    """The sites' files after they had been asked to `remember`, if they are known."""
    inherited: bool = False
    """Another run has done its rounds."""
    remembered: bool = False
    """That other run's sites have also done their `remember`."""


_RECORD = TypeAdapter(StepRecord)


@dataclass(frozen=True)
class History:
    """The records of a run's steps, in `private/history/`."""

    run: RunFolder

    @property
    def folder(self) -> Path:
        return self.run.private / "history"

    def read(self, step: int) -> StepRecord | None:
        """Return a step's record, or None if it has none. Raises a DamagedFileError."""
        if not (path := self._file(step)).exists():
            return None
        try:
            return _RECORD.validate_json(path.read_bytes())
        except ValueError:
            raise DamagedFileError(f"cannot read {path}") from None

    def write(self, step: int, record: StepRecord) -> None:
        write_bytes(self._file(step), _RECORD.dump_json(record))

    def read_memory(self, step: int) -> Arrays:
        return load_arrays(self.memory_file(step))

    def write_memory(self, step: int, model: Arrays) -> None:
        """Store what the server keeps beside a model, even if that is nothing."""
        save_arrays(self.memory_file(step), prefixed(MEMORY, under(MEMORY, model)))

    def memory_file(self, step: int) -> Path:
        """Name the file of the arrays that the server had beside the model when a step ended."""
        return self.folder / f"{step}-memory.safetensors"

    def _file(self, step: int) -> Path:
        return self.folder / f"{step}.json"


def lasting_files(site_folder: Path) -> dict[str, str]:
    """Hash the files of a site that a later step may read."""
    paths = {path for name in LASTING for path in (site_folder / name).rglob("*") if path.is_file()}
    return {
        path.relative_to(site_folder).as_posix(): file_digest(path)
        for path in sorted(paths - superseded(site_folder))
    }
