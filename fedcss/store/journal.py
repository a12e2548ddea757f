"""A run's checkpoints: one entry for each finished stage, and the two newest models."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from fedcss.core.errors import DamagedFileError
from fedcss.store.arrays import load_arrays
from fedcss.store.files import write_text


class Message(NamedTuple):
    """A row of `messages.csv`."""

    step: int
    round: int
    sender: str
    receiver: str
    kind: str
    fields: str
    bytes: int


class Absence(NamedTuple):
    """A row of `absences.csv`: a site that was there, but took no part in a round."""

    step: int
    round: int
    site: str
    reason: str


class Spending(NamedTuple):
    """A row of `ledger.csv`: a site's epsilon after a release."""

    step: int
    round: int
    site: str
    epsilon: float


class Release(NamedTuple):
    """A row of `releases.csv`: an upload or a secure sum that the server could read."""

    step: int
    round: int
    sender: str
    """A site, or `all` for a secure sum."""
    kind: str
    sites: int
    """Each of its arrays is known to hold the data of at least this many sites."""
    noise: str
    """Who added noise: `site`, `server` or `none`."""
    counted: str
    """What privacy.min_count was held to: `groups`, `noisy groups`, `site groups` or `nothing`."""


class Withholding(NamedTuple):
    """A row of `withheld.csv`: something that the server was not shown in a round."""

    step: int
    round: int
    site: str
    """`all` if secure aggregation hides which site it was."""
    part: str
    """The name of a class, `all` for the sums of all patches, or empty for the network's layers."""
    reason: str
    """`too few groups` or `only one site`."""


class Validation(NamedTuple):
    """A site's confusion matrix on its validation images, after a round."""

    step: int
    round: int
    site: str
    confusion: list[list[int]]


@dataclass
class Entry:
    """What happened in one stage."""

    model: int
    """The stage that made the model which is current after this one."""
    messages: list[Message] = field(default_factory=list)
    absences: list[Absence] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    confusions: dict[str, dict[str, list[list[int]]]] = field(default_factory=dict)
    """At the end of a step: by site, then by part."""
    spending: list[Spending] = field(default_factory=list)
    totals: dict[str, list[Any]] = field(default_factory=dict)
    """What else the sites have scored, summed over them."""
    validations: list[Validation] = field(default_factory=list)
    releases: list[Release] = field(default_factory=list)
    withheld: list[Withholding] = field(default_factory=list)


_ENTRY = TypeAdapter(Entry)


class Journal:
    """The checkpoints of a run, from which it resumes and its public tables are written.

    A stage counts once its entry is written. Opening goes back to the newest whole model.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries: list[Entry] = []
        self.damage: list[str] = []
        while (path := self._entry_file(len(self.entries))).exists():
            try:
                self.entries.append(_ENTRY.validate_json(path.read_bytes()))
            except ValueError:
                self.damage.append(f"cannot read {path}")
                break
        while self.entries and not self._is_whole(self.model_file):
            self.entries.pop()
        for path in sorted(folder.glob("*.json"), reverse=True):
            if int(path.stem) >= len(self.entries):
                path.unlink()

    @property
    def model_file(self) -> Path:
        """The current model."""
        return self.file_of(self.entries[-1].model)

    def file_of(self, stage: int) -> Path:
        """Where a stage puts the model that it makes."""
        return self.folder / f"{stage:06}.safetensors"

    def commit(self, entry: Entry) -> None:
        write_text(self._entry_file(len(self.entries)), _ENTRY.dump_json(entry).decode())
        self.entries.append(entry)
        models = self.folder.glob("*.safetensors")
        for path in sorted(path for path in models if int(path.stem) <= entry.model)[:-2]:
            path.unlink()

    def _entry_file(self, stage: int) -> Path:
        return self.folder / f"{stage:06}.json"

    def _is_whole(self, model: Path) -> bool:
        try:
            load_arrays(model)
        except DamagedFileError as error:
            if model.exists() and str(error) not in self.damage:
                self.damage.append(str(error))
            return False
        return True
