"""The ClientApp, the ServerApp and the transports between them.

In a simulation a message refers to files that both sides can open. Between real machines the
same files travel inside the message.
"""

import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from pydantic import TypeAdapter

from fedcss.core.errors import RunError
from fedcss.engine.messages import Answer, Reply, Request, Transport, WorkerLostError
from fedcss.store.files import atomic

LIFETIME_SECONDS = 365 * 24 * 3600.0
"""Flower's default would drop a message after twelve hours, which a bank of SinGANs can take."""

Config = Mapping[str, Any]
T = TypeVar("T")

_REQUEST, _REPLY = TypeAdapter(Request), TypeAdapter(Reply)


def client_app(answer_at: Callable[[Config], Answer]) -> ClientApp:
    """A real node names its `site` in its configuration. A simulated one serves any site."""
    app = ClientApp()

    @app.query()
    def introduce(message: Message, context: Context) -> Message:
        answer_at(context.node_config)  # It may have much to import.
        return Message(_pack(str(context.node_config.get("site", ""))), reply_to=message)

    @app.train()
    def serve(message: Message, context: Context) -> Message:
        request, answer = _REQUEST.validate_json(_text(message)), answer_at(context.node_config)
        if "site" not in context.node_config:
            return Message(_pack(_REPLY.dump_json(answer(request))), reply_to=message)
        with tempfile.TemporaryDirectory() as spool:
            download, extras = (
                _save_file(message, n, Path(spool, n)) for n in ("download", "extras")
            )
            request = replace(
                request, download=download, extras=extras, upload=Path(spool, "upload")
            )
            reply = answer(request)
            content = _pack(_REPLY.dump_json(reply), _upload_files(request, reply))
        return Message(content, reply_to=message)

    return app


def server_app(
    connect: Callable[[Grid], Transport], main: Callable[[Transport, Config], None]
) -> ServerApp:
    """`main` gets the way to the sites, and the run's configuration."""
    app = ServerApp()

    @app.main()
    def serve(grid: Grid, context: Context) -> None:
        main(connect(grid), context.run_config)

    return app


class GridTransport:
    """Carries requests to simulated Flower nodes. The n-th node plays each run's n-th site."""

    backend = "ray"
    poll_seconds = 0.002

    def __init__(self, grid: Grid, place: str, sites: int, on_push: Callable[[], None]) -> None:
        self.grid = grid
        self.place = place
        self.lock = threading.Lock()
        self.on_push = on_push
        while len(nodes := sorted(grid.get_node_ids())) < sites:
            time.sleep(self.poll_seconds)
        self.nodes = nodes

    def wake(self, workers: int) -> None:
        """Have the workers get ready while the server does. Their answers are of no interest."""
        self.grid.push_messages(Message(_pack(""), node, "query") for node in self.nodes[:workers])
        self.on_push()

    def exchange(self, requests: Sequence[Request]) -> list[Reply]:
        contents = [
            (self.nodes[request.client_index], self._encode(request)) for request in requests
        ]
        return self._send(contents, "train", lambda at, reply: self._decode(requests[at], reply))

    def _encode(self, request: Request) -> RecordDict:
        return _pack(_REQUEST.dump_json(request))

    def _decode(self, request: Request, message: Message) -> Reply:
        reply = _REPLY.validate_json(_text(message)).or_raise(request)
        for name, path in _upload_files(request, reply).items():
            _save_file(message, name, path)
        return reply

    def _send(
        self,
        contents: Sequence[tuple[int, RecordDict]],
        kind: str,
        read: Callable[[int, Message], T],
    ) -> list[T]:
        """Wait for every node's reply. Each is `read` as it comes, so a failure shows at once."""
        messages = [
            Message(content, node, kind, ttl=LIFETIME_SECONDS) for node, content in contents
        ]
        with self.lock:
            sent = list(self.grid.push_messages(messages)) if messages else []
        self.on_push()
        start = time.monotonic()
        if len(sent) < len(messages) or not all(sent):
            raise WorkerLostError("Flower no longer knows one of the sites")
        waiting = {message_id: at for at, message_id in enumerate(sent)}
        results = {}
        while waiting:
            patience = min(0.1, (time.monotonic() - start) / 50 + len(waiting) / 2000)
            time.sleep(max(self.poll_seconds, patience))
            with self.lock:
                replies = list(self.grid.pull_messages(list(waiting)))
            for reply in replies:
                if reply.has_error():
                    raise WorkerLostError(reply.error.reason)
                at = waiting.pop(reply.metadata.reply_to_message_id)
                results[at] = read(at, reply)
        return [results[at] for at in range(len(sent))]


class InlineTransport(GridTransport):
    """Carries requests and their arrays to real SuperNodes. It waits until each site has one."""

    backend = "superlink"
    poll_seconds = 0.25

    def __init__(self, grid: Grid, sites: Sequence[str]) -> None:
        super().__init__(grid, "superlink", len(sites), on_push=lambda: None)
        names: dict[int, str] = {}
        while not set(sites) <= set(names.values()):
            time.sleep(self.poll_seconds)
            new = [(node, _pack("")) for node in grid.get_node_ids() if node not in names]
            answers = self._send(new, "query", lambda _, reply: _text(reply))
            names |= {node: name for (node, _), name in zip(new, answers, strict=True)}
        if twice := [site for site in sites if list(names.values()).count(site) > 1]:
            raise RunError(f"several SuperNodes claim to be the site '{twice[0]}'")
        self.nodes = [node for site in sites for node, name in names.items() if name == site]

    def _encode(self, request: Request) -> RecordDict:
        return _pack(
            _REQUEST.dump_json(request), {"download": request.download, "extras": request.extras}
        )


def _upload_files(request: Request, reply: Reply) -> dict[str, Path]:
    return {f"upload-{at}": request.upload_file(at) for at in range(len(reply.kinds))}


def _pack(text: str | bytes, files: Mapping[str, Path | None] | None = None) -> RecordDict:
    content = RecordDict({"fedcss": ConfigRecord({"text": text})})
    for name, file in (files or {}).items():
        if file:
            data = file.read_bytes()
            array = Array("uint8", (len(data),), "safetensors", data)
            content[name] = ArrayRecord({"bytes": array})
    return content


def _text(message: Message) -> Any:
    return message.content.config_records["fedcss"]["text"]


def _save_file(message: Message, name: str, path: Path) -> Path | None:
    if name not in message.content:
        return None
    with atomic(path) as partial:
        partial.write_bytes(message.content.array_records[name]["bytes"].data)
    return path
