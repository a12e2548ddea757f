"""A site's replay buffer: the labelled samples that each earlier step has left."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedcss.core.errors import DamagedFileError
from fedcss.core.payloads import Arrays
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.files import write_json

RECORD, SAMPLES, GENERATORS = "replay-{}.json", "replay-{}.safetensors", "generators-{}.safetensors"


@dataclass(frozen=True)
class ReplayBuffer:
    """The replay in a site's folder, as it is during one step."""

    folder: Path
    step: int

    def add(self, samples: Arrays, generators: Arrays, record: dict[str, Any]) -> None:
        """Store what the present step leaves to the later ones."""
        write_json(self.folder / RECORD.format(self.step), record)
        save_arrays(self.folder / GENERATORS.format(self.step), generators)
        save_arrays(self.folder / SAMPLES.format(self.step), samples)

    def samples(self) -> list[Arrays]:
        """Load each earlier step's `images`, with the `labels` that they were given then."""
        return [load_arrays(self.folder / SAMPLES.format(step)) for step in self._steps()]

    def records(self) -> list[dict[str, Any]]:
        """Read what each earlier step's replay was made from."""
        return [read_record(self.folder / RECORD.format(step)) for step in self._steps()]

    def origins(self) -> list[tuple[str, str]]:
        """List the image and the group that each sample was generated from."""
        return [
            (record["sources"][source], record["groups"][source])
            for record in self.records()
            for source in record["source_of_sample"]
        ]

    def _steps(self) -> list[int]:
        """Any one of a step's files shows that it had replay, so the others must be there."""
        names = RECORD, SAMPLES, GENERATORS
        return [
            step
            for step in range(self.step)
            if any((self.folder / name.format(step)).exists() for name in names)
        ]


def read_record(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise DamagedFileError(f"cannot read {path}: {error}") from None
