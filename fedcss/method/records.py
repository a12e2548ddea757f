"""The uploads that a run keeps in `private/record/`, for the audit and for a withdrawal."""

from dataclasses import dataclass
from pathlib import Path

from fedcss.core.payloads import WEIGHTS, Kind, Payload
from fedcss.method.protocol import Strategy
from fedcss.method.weights.base import WeightsMethod
from fedcss.store.arrays import load_arrays
from fedcss.store.files import file_name
from fedcss.store.run_folder import RunFolder


@dataclass(frozen=True)
class UploadRecord:
    """The files in which a run keeps the uploads that its server has received.

    Where a network is trained, they hold only a site's last payload of each kind in a step. A
    `client` is a site's position in the scenario, or `sum` for a secure sum.
    """

    strategy: Strategy
    folder: RunFolder

    @property
    def usual(self) -> Kind:
        """The kind that the audit tests: weights where a network is trained, or else the first."""
        weights = isinstance(self.strategy, WeightsMethod)
        return WEIGHTS if weights else next(iter(self.strategy.uploads), WEIGHTS)

    def file(self, step: int, round_index: int, client: int | str, kind: str) -> Path:
        """Name the file of one payload."""
        usual = self.usual
        name = f"{client}-{'last' if usual == WEIGHTS else round_index}"
        return self.folder.record(step, name if kind == usual.name else f"{name}-{file_name(kind)}")

    def read(self, step: int, round_index: int, client: int | str, sender: str) -> list[Payload]:
        """Return a client's payloads of one round, as the server got them from that `sender`."""
        return [
            Payload(kind.name, load_arrays(path), sender=sender)
            for kind in self.strategy.uploads
            if (path := self.file(step, round_index, client, kind.name)).is_file()
        ]
