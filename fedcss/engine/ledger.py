"""The private files of differential privacy: the key of the noise, and what a site has spent."""

import re
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock
from pydantic import PositiveInt, TypeAdapter, ValidationError

from fedcss.core.errors import DamagedFileError, InputError
from fedcss.core.seeds import digest
from fedcss.privacy.accounting import Terms, composed_epsilon
from fedcss.store.files import private_folder, write_bytes, write_text

COPIES = ("ledger.json", "ledger-copy.json")
"""The ledger is written twice, so that one lost or damaged file forgets nothing."""


def secret_in(folder: Path, *context: object) -> str:
    """A folder's secret key, joined with `context`. A missing or damaged key is drawn anew."""
    path = folder / "noise.key"
    if not (path.is_file() and re.fullmatch(rb"[0-9a-f]{64}", path.read_bytes())):
        write_text(path, secrets.token_hex(32))
    return path.read_text("ascii") + digest(*context)


@dataclass(frozen=True)
class Charge:
    """One upload, as the ledger holds it."""

    run: str
    step: int
    round: int
    unit: str
    noise_multiplier: float
    sample_rate: float
    releases: int
    """The noisy sums that it adds to the most that any one unit is behind."""
    request: str = ""
    """A digest of the request that it answered, which also decided its noise."""
    upload: str = ""
    """A digest of what was sent."""


_CHARGES = TypeAdapter(list[Charge])
_ROUNDS = TypeAdapter(list[tuple[int, int, PositiveInt]])
"""The older format of a ledger: the step, round and releases of each upload of one run."""


class Ledger:
    """Every distinct upload that a site has made under differential privacy. It only grows.

    A simulated site has one for each run. A `deployed` site has one for all the runs that it
    serves, in the folder above theirs.
    """

    def __init__(self, run_folder: Path, terms: Terms, *, deployed: bool = False) -> None:
        self.folder = run_folder.parent if deployed else run_folder
        self.run, self.terms, self.deployed = run_folder.name, terms, deployed
        self.charges: list[Charge] = []

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Read the ledger, and keep other runs from spending until the block ends."""
        with FileLock(private_folder(self.folder) / "ledger.lock", mode=0o600):
            self.charges = self._read(self.folder, self.run)
            older = {charge.run for charge in self.charges if not charge.request}
            for path in sorted(self.folder.glob(f"*/{COPIES[0]}")):
                if path.parent.name not in older:
                    self.charges += self._read(path.parent, path.parent.name)
            if other := {charge.unit for charge in self.charges} - {self.terms.dp.unit}:
                raise InputError(
                    f"privacy.dp.unit: the ledger in {self.folder} counts epsilon for each "
                    f"{other.pop()}, and epsilons of different units do not add; keep that unit"
                )
            yield

    def charge(self, step: int, round_index: int, releases: int, request: str) -> Charge:
        """What an answer to a request would cost. Nothing is written yet."""
        charge = self._priced(self.charges, self.run, step, round_index, releases)
        return replace(charge, request=request)

    def affords(self, charge: Charge) -> bool:
        budget = self.terms.dp.budget
        if budget is None or self._repeats(charge) is not None:
            return True
        return self._epsilon([*self.charges, charge]) <= budget

    def spend(self, charge: Charge, upload: str) -> float | None:
        """Write an upload down before it leaves, and return the epsilon so far.

        Returns None if the request was answered otherwise before. The upload must then not leave,
        because the difference of the two answers would hold no noise.
        """
        at = self._repeats(charge)
        if at is None:
            at = len(self.charges)
            self.charges.append(charge)
        if self.charges[at].upload not in ("", upload):
            return None
        self.charges[at] = replace(self.charges[at], request=charge.request, upload=upload)
        for name in COPIES:
            write_bytes(self.folder / name, _CHARGES.dump_json(self.charges))
        # A run that has gone back to a checkpoint has yet to reach its own later rounds again.
        now = charge.step, charge.round
        since = (c for c in self.charges[at:] if c.run != self.run or (c.step, c.round) <= now)
        return self._epsilon([*self.charges[:at], *since])

    def _repeats(self, charge: Charge) -> int | None:
        """The position of the charge for the same request, if there is one.

        The older format names no request. A simulation that repeats one of its rounds has never
        published the first answer, whereas a deployed site has.
        """
        for at, earlier in enumerate(self.charges):
            same_round = (earlier.step, earlier.round) == (charge.step, charge.round)
            unpublished = same_round and not earlier.request and not self.deployed
            if unpublished or earlier.request == charge.request:
                return at
        return None

    def _priced(
        self, earlier: Sequence[Charge], run: str, step: int, round_index: int, releases: int
    ) -> Charge:
        """Where each unit is used once, a step that follows all the run's others costs nothing."""
        terms, steps = self.terms, [charge.step for charge in earlier if charge.run == run]
        if terms.units_once and steps and max(steps) < step:
            releases = 0
        strength = terms.dp.unit, terms.noise_multiplier, terms.sample_rate
        return Charge(run, step, round_index, *strength, releases)

    def _epsilon(self, charges: Sequence[Charge]) -> float:
        history: Counter[tuple[float, float]] = Counter()
        for charge in charges:
            history[charge.noise_multiplier, charge.sample_rate] += charge.releases
        return composed_epsilon(tuple((*k, n) for k, n in history.items()), self.terms.dp.delta)

    def _read(self, folder: Path, run: str) -> list[Charge]:
        """The longest copy that can be read."""
        paths = [folder / name for name in COPIES if (folder / name).exists()]
        copies = [self._parse(path.read_bytes(), run) for path in paths]
        if paths and not any(copies):
            raise DamagedFileError(
                f"{paths[0]} is damaged, so the site cannot tell how much privacy it has spent "
                "and sends nothing; restore the file from a backup"
            )
        return max(copies, key=len, default=[])

    def _parse(self, content: bytes, run: str) -> list[Charge]:
        with suppress(ValidationError):
            return _CHARGES.validate_json(content)
        charges: list[Charge] = []
        with suppress(ValidationError):
            for row in _ROUNDS.validate_json(content):
                charges.append(self._priced(charges, run, *row))
        return charges
