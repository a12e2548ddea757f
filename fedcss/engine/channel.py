"""The server's messages in one stage: out and back through the gate, and into the journal."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fedcss.core.errors import RunError
from fedcss.core.payloads import Arrays, Payload, packed, unpacked
from fedcss.engine.gate import Gate
from fedcss.engine.messages import Action, Reply, Request, Transport
from fedcss.method.extras import ExtendedServer
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.journal import Absence, Entry, Spending, Withholding
from fedcss.store.run_folder import RunFolder

TOO_FEW_GROUPS, BUDGET_SPENT = "too few groups", "privacy budget spent"


class Upload(NamedTuple):
    """A payload that has arrived, and still lies in its file."""

    site: str
    """Its sender, or `all` for a secure sum."""
    kind: str
    file: Path

    def read(self) -> Payload:
        """Map the payload into memory."""
        return Payload(self.kind, load_arrays(self.file, verify=False), sender=self.site)


@dataclass(frozen=True)
class Channel:
    """The server's way to the sites in one stage. It notes every message in the stage's entry."""

    transport: Transport
    gate: Gate
    server: ExtendedServer
    folder: RunFolder
    client_indices: Mapping[str, int]
    step: int
    round: int
    entry: Entry

    @property
    def spool(self) -> Path:
        """The folder for the files of messages, which is emptied when the stage ends."""
        return self.folder.private / "uploads"

    def ask(
        self,
        action: Action,
        sites: Sequence[str],
        model_file: Path,
        silent: Sequence[str] = (),
        *,
        masked: bool = False,
        withheld: Collection[str] = (),
    ) -> list[Upload]:
        """Send the model, or what the gate lets out of it. The uploads are in site order."""
        model = load_arrays(model_file, verify=action == "begin")
        outgoing = self.gate.outgoing(action, model)
        if 0 < len(outgoing) < len(model):
            save_arrays(model_file := self.spool / f"{action}.safetensors", outgoing)
        requests = [self._request(action, site, model_file if outgoing else None) for site in sites]
        requests = [replace(r, masked=masked, withheld=tuple(sorted(withheld))) for r in requests]
        if outgoing and requests:
            message = self.gate.send(requests[0], outgoing)
            self.entry.messages += [message._replace(receiver=site) for site in sites]
            requests = [self._personalised(one, model, outgoing) for one in requests]
        if action == "train":
            requests = [self._with_extras(one, model) for one in requests]
        return self._exchange([one for one in requests if one.site not in silent], model)

    def relay(self, messages: Mapping[int, Arrays]) -> dict[int, Arrays]:
        """One stage of secure aggregation, by each site's index."""
        sites, requests = list(self.client_indices), []
        for client_index, arrays in messages.items():
            save_arrays(path := self.spool / f"for-{client_index}.safetensors", arrays)
            requests.append(self._request("mask", sites[client_index], path))
            self.entry.messages.append(self.gate.send(requests[-1], arrays))
        return {
            self.client_indices[one.site]: one.read().arrays for one in self._exchange(requests, {})
        }

    def borrow(self, site: str, model: Arrays) -> Path:
        """Record that a site's own model leaves it to be scored elsewhere, and return its file."""
        save_arrays(path := self.spool / "borrowed.safetensors", model)
        message = self.gate.send(self._request("evaluate", site, path), model)
        self.entry.messages.append(message._replace(sender=site, receiver=message.sender))
        return path

    def absent(self, site: str, reason: str) -> None:
        """Note that a site has taken no part in the round."""
        if (absence := Absence(self.step, self.round, site, reason)) not in self.entry.absences:
            self.entry.absences.append(absence)

    def withheld(self, site: str, part: str, reason: str) -> None:
        """Note that the server was not shown something."""
        if (
            row := Withholding(self.step, self.round, site, part, reason)
        ) not in self.entry.withheld:
            self.entry.withheld.append(row)

    def _request(self, action: Action, site: str, download: Path | None) -> Request:
        client_index = self.client_indices[site]
        upload = self.spool / f"{action}-{client_index}.safetensors"
        return Request(
            site,
            client_index,
            self.folder.site(client_index, site),
            action,
            self.step,
            self.round,
            download,
            upload,
        )

    def _personalised(self, request: Request, model: Arrays, outgoing: Arrays) -> Request:
        """A site's own arrays have the model's names and shapes, so its message is as large."""
        if not (own := self.server.personalised(model, request.site)):
            return request
        own = self.gate.outgoing(request.action, self.gate.admit_personal(own, model))
        path = self.spool / f"{request.action}-for-{request.client_index}.safetensors"
        save_arrays(path, outgoing | {name: a.to(model[name].dtype) for name, a in own.items()})
        return replace(request, download=path)

    def _with_extras(self, request: Request, model: Arrays) -> Request:
        payloads = [one for one in self.server.extra_downloads(model, request.site) if one.arrays]
        if not payloads:
            return request
        self.entry.messages += self.gate.send_extras(request, payloads, model)
        path = self.spool / f"extras-for-{request.client_index}.safetensors"
        save_arrays(path, packed(payloads))
        return replace(request, extras=path)

    def _exchange(self, requests: Sequence[Request], model: Arrays) -> list[Upload]:
        uploads = []
        for request, reply in zip(requests, self.transport.exchange(requests), strict=True):
            if reply.lacks_previous:
                reply = self._repeat_with_previous(request, model)
            if reply.budget_spent:
                self.absent(request.site, BUDGET_SPENT)
            for name in reply.withheld:
                self.withheld(request.site, name, TOO_FEW_GROUPS)
            if reply.epsilon is not None:
                self.entry.spending.append(
                    Spending(self.step, self.round, request.site, reply.epsilon)
                )
            for position, kind in enumerate(reply.kinds):
                uploads.append(Upload(request.site, kind, request.upload_file(position)))
                self.entry.messages.append(self.gate.receive(request, uploads[-1].read(), model))
        return uploads

    def _repeat_with_previous(self, request: Request, model: Arrays) -> Reply:
        """Send a site the previous step's model again, and then the request."""
        self.ask("begin", [request.site], self.folder.record(self.step - 1, "model"))
        if request.download:
            self.entry.messages.append(self.gate.send(request, load_arrays(request.download)))
        if request.extras:
            extras = unpacked(load_arrays(request.extras))
            self.entry.messages += self.gate.send_extras(request, extras, model)
        (reply,) = self.transport.exchange([request])
        if reply.lacks_previous:
            raise RunError(f"site '{request.site}' cannot store the model of the previous step")
        return reply
