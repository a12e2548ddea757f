"""The private files of differential privacy: the key of the noise, and what a site has spent."""

import re
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock
from pydantic import PositiveInt, TypeAdapter, ValidationError

from fedcss.core.errors import DamagedFileError, InputError
from fedcss.core.seeds import digest
from fedcss.privacy.accounting import Terms, composed_epsilon
from fedcss.store.files import private_folder, write_bytes, write_text

COPIES = ("ledger.json", "ledger-copy.json")
"""The ledger is written twice, so that one lost or damaged file forgets nothing."""
KEY, EARLIER_KEYS = "noise.key", "earlier-noise.keys"


def secret_in(folder: Path, *context: object) -> str:
    """A folder's secret key, joined with `context`. A missing or damaged key is drawn anew."""
    path = folder / KEY
    if not (path.is_file() and re.fullmatch(rb"[0-9a-f]{64}", path.read_bytes())):
        write_text(path, secrets.token_hex(32))
    return path.read_text("ascii") + digest(*context)


def _keys_in(path: Path) -> list[str]:
    found = re.findall(rb"[0-9a-f]{64}", path.read_bytes()) if path.is_file() else []
    return [key.decode() for key in found]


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
    abandoned: bool = False
    """A withdrawal has taken its round back. It stays spent."""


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
        self.run_folder = run_folder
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

    def requests(self, secret: str, *asked: object) -> Iterator[tuple[str, str]]:
        """Yield a secret and the digest of a request, for each attempt at answering it.

        The key of a run that this one was made from only repeats what the ledger holds. Anything
        new gets this run's own key, since other runs may have been made from the same one.
        """
        held = {charge.request for charge in self.charges}
        for key in _keys_in(self.run_folder / EARLIER_KEYS):
            earlier = key + secret[len(key) :]
            digests = (digest(earlier, *asked, attempt) for attempt in count())
            yield from ((earlier, one) for one in takewhile(held.__contains__, digests))
        yield from ((secret, digest(secret, *asked, attempt)) for attempt in count())

    def hand_down(self, heir: "Ledger", steps: Mapping[int, int]) -> None:
        """Copy all that a simulated site has spent to its ledger in a run made from this one.

        `steps` gives the new number of each step that is taken over. An upload of another step is
        abandoned. Sending it again is free only if the site's own noise makes it the same release.
        """
        for charge in self._read(self.folder, self.run):
            if charge.abandoned or charge.step not in steps:
                repeatable = charge.request and charge.unit != "site"
                request = charge.request if repeatable else secrets.token_hex(16)
                charge = replace(charge, request=request, abandoned=True)
            heir.charges.append(
                replace(charge, run=heir.run, step=steps.get(charge.step, charge.step))
            )
        if heir.charges:
            heir._write()
        if keys := [*_keys_in(self.folder / EARLIER_KEYS), *_keys_in(self.folder / KEY)]:
            write_text(heir.folder / EARLIER_KEYS, "\n".join(keys))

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
        self.charges[at] = replace(
            self.charges[at], request=charge.request, upload=upload, abandoned=False
        )
        self._write()
        # A run that has gone back to a checkpoint has yet to reach its own later rounds again.
        now = charge.step, charge.round
        later = self.charges[at:]
        since = (c for c in later if c.run != self.run or c.abandoned or (c.step, c.round) <= now)
        return self._epsilon([*self.charges[:at], *since])

    def _write(self) -> None:
        for name in COPIES:
            write_bytes(self.folder / name, _CHARGES.dump_json(self.charges))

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
        """Where each unit is used once, a step that follows all the run's others costs nothing.

        A unit may be used again after an abandoned upload, so the run must have paid since then.
        """
        terms, since = self.terms, takewhile(lambda one: not one.abandoned, reversed(earlier))
        own = [charge for charge in since if charge.run == run]
        if terms.units_once and any(c.releases for c in own) and max(c.step for c in own) < step:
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
