"""The server's messages in one stage: out and back through the gate, and into the journal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fedcss.core.payloads import Arrays, Payload
from fedcss.engine.gate import Gate
from fedcss.engine.messages import Action, Request, Transport
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.journal import Absence, Entry, Spending
from fedcss.store.run_folder import RunFolder


class Upload(NamedTuple):
    site: str
    kind: str
    file: Path

    def read(self) -> Payload:
        return Payload(self.kind, load_arrays(self.file))


@dataclass(frozen=True)
class Courier:
    transport: Transport
    gate: Gate
    folder: RunFolder
    seats: Mapping[str, int]
    step: int
    round: int
    entry: Entry

    @property
    def spool(self) -> Path:
        """Emptied when the stage ends."""
        return self.folder.private / "uploads"

    def ask(
        self, action: Action, sites: Sequence[str], model_file: Path, silent: Sequence[str] = ()
    ) -> list[Upload]:
        """Send the model, or what the gate lets out of it. The uploads are in site order."""
        model = load_arrays(model_file)
        outgoing = self.gate.outgoing(action, model)
        if 0 < len(outgoing) < len(model):
            save_arrays(model_file := self.spool / f"{action}.safetensors", outgoing)
        requests = [self._request(action, site, model_file if outgoing else None) for site in sites]
        if outgoing and requests:
            message = self.gate.send(requests[0], outgoing)
            self.entry.messages += [message._replace(receiver=site) for site in sites]
        return self._exchange([one for one in requests if one.site not in silent], model)

    def relay(self, messages: Mapping[int, Arrays]) -> dict[int, Arrays]:
        """One stage of secure aggregation, by seat."""
        sites, requests = list(self.seats), []
        for seat, arrays in messages.items():
            save_arrays(path := self.spool / f"for-{seat}.safetensors", arrays)
            requests.append(self._request("mask", sites[seat], path))
            self.entry.messages.append(self.gate.send(requests[-1], arrays))
        return {self.seats[one.site]: one.read().arrays for one in self._exchange(requests, {})}

    def absent(self, site: str, reason: str) -> None:
        self.entry.absences.append(Absence(self.step, self.round, site, reason))

    def _request(self, action: Action, site: str, download: Path | None) -> Request:
        seat = self.seats[site]
        upload = self.spool / f"{action}-{seat}.safetensors"
        return Request(
            site,
            seat,
            self.folder.site(seat, site),
            action,
            self.step,
            self.round,
            download,
            upload,
        )

    def _exchange(self, requests: Sequence[Request], model: Arrays) -> list[Upload]:
        uploads = []
        for request, reply in zip(requests, self.transport.exchange(requests), strict=True):
            if reply.budget_spent:
                self.absent(request.site, "privacy budget spent")
            if reply.epsilon is not None:
                self.entry.spending.append(
                    Spending(self.step, self.round, request.site, reply.epsilon)
                )
            if reply.kind:
                uploads.append(Upload(request.site, reply.kind, request.upload))
                self.entry.messages.append(self.gate.receive(request, uploads[-1].read(), model))
        return uploads
