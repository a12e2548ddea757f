"""The private files of differential privacy: the key of the noise, and what a site has spent."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path

from fedcss.core.seeds import digest
from fedcss.privacy.accounting import Terms
from fedcss.store.files import write_json, write_text


def secret_in(folder: Path, *context: object) -> str:
    """Other data, as `context`, get other noise: the same noise twice would cancel out."""
    path = folder / "noise.key"
    if not path.is_file():
        write_text(path, secrets.token_hex(32))
    return path.read_text("ascii") + digest(*context)


@dataclass(frozen=True)
class Ledger:
    """It spans steps, and a repeated round counts once."""

    path: Path
    terms: Terms

    def affords(self, step: int, round_index: int, releases: int) -> bool:
        budget = self.terms.dp.budget
        return budget is None or self._epsilon(self._with(step, round_index, releases)) <= budget

    def spend(self, step: int, round_index: int, releases: int) -> float:
        """Write the releases down before they leave, and return the epsilon so far."""
        entries = self._with(step, round_index, releases)
        write_json(self.path, entries)
        return self._epsilon(entries)

    def _with(self, step: int, round_index: int, releases: int) -> list[list[int]]:
        """Each entry is a step, a round and its number of releases."""
        entries = json.loads(self.path.read_bytes()) if self.path.is_file() else []
        earlier = [entry for entry in entries if entry[:2] < [step, round_index]]
        return [*earlier, [step, round_index, releases]]

    def _epsilon(self, entries: list[list[int]]) -> float:
        return self.terms.epsilon(sum(releases for _, _, releases in entries))
