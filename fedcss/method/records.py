"""The uploads that a run keeps in `private/record/`, for the audit and for a withdrawal."""

from dataclasses import dataclass
from pathlib import Path

from fedcss.core.payloads import WEIGHTS, Payload
from fedcss.method.protocol import Strategy
from fedcss.method.weights.base import WeightsMethod
from fedcss.store.arrays import load_arrays
from fedcss.store.files import file_name
from fedcss.store.run_folder import RunFolder


@dataclass(frozen=True)
class UploadRecord:
    """Where a network is trained, it holds only a site's last payload of each kind in a step.

    A `client` is a site's position in the scenario, or `sum` for a secure sum.
    """

    strategy: Strategy
    folder: RunFolder

    def file(self, step: int, round_index: int, client: int | str, kind: str) -> Path:
        """Name the file of one payload."""
        strategy = self.strategy
        trains = isinstance(strategy, WeightsMethod) or WEIGHTS in strategy.uploads
        usual = WEIGHTS if trains else strategy.uploads[0]
        name = f"{client}-{'last' if trains else round_index}"
        return self.folder.record(step, name if kind == usual.name else f"{name}-{file_name(kind)}")

    def read(self, step: int, round_index: int, client: int | str, sender: str) -> list[Payload]:
        """Return a client's payloads of one round, as the server got them from that `sender`."""
        return [
            Payload(kind.name, load_arrays(path), sender=sender)
            for kind in self.strategy.uploads
            if (path := self.file(step, round_index, client, kind.name)).is_file()
        ]
