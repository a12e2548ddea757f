"""The layout of a run folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError, RunError
from fedcss.core.seeds import digest
from fedcss.store.files import PARTIAL, file_name, private_folder, write_json

FORMAT = 2
IDENTITY = ("data_digest", "series_digest", "test_digest", "code_digest", "files_digest")
"""The digests that tell a run from any other with the same scenario."""
UNSCORED = "unscored"
"""The status of a withdrawal that has its model, but had no images to score it on."""
SUM = "sum"
"""In the record, the sender of what secure aggregation gives the server."""


@dataclass(frozen=True)
class RunFolder:
    """The paths of a run's files. Whoever may see the model may see all but `private/`."""

    path: Path

    @property
    def scenario(self) -> Path:
        return self.path / "scenario.yaml"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def audit(self) -> Path:
        return self.path / "audit.json"

    @property
    def private(self) -> Path:
        return self.path / "private"

    @property
    def code(self) -> Path:
        """The folder with the plug-in that the run used, and the modules that it imports."""
        return self.path / "code"

    def table(self, name: str) -> Path:
        return self.path / f"{name}.csv"

    def site(self, number: int, name: str) -> Path:
        return self.private / "sites" / f"{number}-{file_name(name)[:40]}"

    def own_model(self, site: str) -> Path:
        """Where there is no global model."""
        return self.path / "models" / f"{_unique_name(site)}.safetensors"

    def sums(self, step: int, site: str) -> Path:
        """Name the file of what a site has reported of its held-out images after a step.

        It is private, because a bin of a histogram often holds a single image.
        """
        return self.private / "sums" / f"{step}-{_unique_name(site)}.safetensors"

    def summed_steps(self) -> int:
        """Count the steps up to the last that has `sums`. An early version or a bundle has none."""
        found = self.private.glob("sums/[0-9]*-*.safetensors")
        return max((int(path.name.partition("-")[0]) + 1 for path in found), default=0)

    def record(self, step: int, name: str) -> Path:
        """Name what the audit reads: the `model` after a step, or an upload, `<client>-<round>`."""
        return self.private / "record" / f"{step}-{name}.safetensors"

    def holds_scenario(self, path: Path) -> bool:
        """Say whether a file is the resolved scenario of a run or a bundle in this folder."""
        return path == self.scenario and (self.path / "summary.json").is_file()

    def read_summary(self) -> dict[str, Any] | None:
        """None if no run has begun here."""
        path = self.path / "summary.json"
        if not path.is_file():
            return None
        try:
            summary: dict[str, Any] = json.loads(path.read_bytes())
            readable = summary["format"] <= FORMAT
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path}: damaged, or not written by fedcss") from None
        if not readable:
            raise InputError(f"{path}: written by a newer fedcss")
        return summary

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_json(self.path / "summary.json", {"format": FORMAT, **summary}, private=False)

    def identity(self) -> dict[str, str]:
        """Read the run's digests, as far as it has them.

        `data_digest` covers the images and labels that each site held, and the weights. Runs that
        differ only in their seeds share a `series_digest`. `test_digest` covers the test images
        alone, `code_digest` the plug-ins, and `files_digest` the files that their keys name. Under
        differential privacy they are all in `private/`, since they would tell two data sets apart.
        """
        found = self.read_summary() or {}
        with suppress(OSError, ValueError):
            found |= json.loads(self._private_identity.read_bytes())
        return {key: found[key] for key in IDENTITY if key in found}

    def hide_identity(self, identity: dict[str, str]) -> None:
        """Keep the digests in `private/`, in place of the summary."""
        write_json(self._private_identity, identity)

    @property
    def _private_identity(self) -> Path:
        return self.private / "identity.json"

    def mark_failed(self) -> None:
        """Record a failure, if the disk still allows it."""
        with suppress(RunError):
            if (summary := self.read_summary()) and summary["status"] != "complete":
                self.write_summary(summary | {"status": "failed"})

    def is_unused(self) -> bool:
        """Whether it holds nothing, apart from what a run makes before its first summary."""
        own = (self.private, self.private / "lock", self._private_identity)
        found = (path for path in self.path.rglob("*") if path.suffix != PARTIAL)
        return not self.path.is_file() and all(path in own for path in found)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer, and clear away what an interrupted one left half written."""
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(private_folder(self.private) / "lock", mode=0o600).acquire(timeout=0)
        except Timeout:
            raise RunError(f"{self.path} is in use by another fedcss command") from None
        with lock:
            for partial in self.path.rglob(f".*{PARTIAL}"):
                partial.unlink()
            yield


def _unique_name(site: str) -> str:
    name = file_name(site)
    return name if name == site and len(name) < 60 else f"{name[:40]}-{digest(site)[:8]}"
