"""What one site has spent of its privacy. It spans steps, and a repeated round counts once."""

import json
from dataclasses import dataclass
from pathlib import Path

from fedcss.privacy.accounting import epsilon_spent, noise_for
from fedcss.scenario.settings import DifferentialPrivacy
from fedcss.store.files import write_json


@dataclass(frozen=True)
class Terms:
    """What every release of a run has in common. None of it depends on the data."""

    dp: DifferentialPrivacy
    sample_rate: float
    most_releases: int
    """That one unit can be behind, in the whole run."""

    @property
    def noise_multiplier(self) -> float:
        dp = self.dp
        return dp.noise_multiplier or noise_for(
            dp.epsilon, self.sample_rate, self.most_releases, dp.delta
        )

    def epsilon(self, releases: int) -> float:
        releases = min(releases, self.most_releases)
        return epsilon_spent(self.noise_multiplier, self.sample_rate, releases, self.dp.delta)


@dataclass(frozen=True)
class Ledger:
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
