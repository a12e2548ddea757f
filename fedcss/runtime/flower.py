"""Sites as a Flower ClientApp, and the server's way to them through a Flower Grid."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from pydantic import TypeAdapter

from fedcss.engine.messages import Answer, Reply, Request, WorkerLostError

POLL_SECONDS = 0.005
LIFETIME_SECONDS = 365 * 24 * 3600.0
"""Flower's default would drop a message after twelve hours, which a bank of SinGANs can take."""

_REQUEST, _REPLY = TypeAdapter(Request), TypeAdapter(Reply)


def pack(**values: Any) -> RecordDict:
    return RecordDict({"fedcss": ConfigRecord(values)})


def unpack(message: Message) -> Any:
    return message.content.config_records["fedcss"]


def client_app(answer: Answer) -> ClientApp:
    """Node n is the n-th site of whichever run a request belongs to."""
    app = ClientApp()

    @app.train()
    def serve(message: Message, context: Context) -> Message:
        reply = answer(_REQUEST.validate_json(unpack(message)["request"]))
        return Message(pack(reply=_REPLY.dump_json(reply)), reply_to=message)

    return app


class GridTransport:
    """Sends references to files, which the server and the sites must all be able to open."""

    backend = "ray"

    def __init__(self, grid: Grid, nodes: Sequence[int], place: str) -> None:
        self.grid = grid
        self.nodes = nodes
        self.place = place
        self.lock = threading.Lock()

    def exchange(self, requests: Sequence[Request]) -> list[Reply]:
        contents = [(self.nodes[request.seat], self.encode(request)) for request in requests]
        replies = self.send(contents, "train", lambda at, reply: self.decode(requests[at], reply))
        return list(replies)

    def encode(self, request: Request) -> RecordDict:
        return pack(request=_REQUEST.dump_json(request))

    def decode(self, request: Request, message: Message) -> Reply:
        return _REPLY.validate_json(unpack(message)["reply"]).or_raise(request)

    def send(
        self,
        contents: Sequence[tuple[int, RecordDict]],
        kind: str,
        read: Callable[[int, Message], Any],
    ) -> list[Any]:
        """Wait for every node's reply. Each is `read` as it comes, so a failure shows at once."""
        messages = [
            Message(content, node, kind, ttl=LIFETIME_SECONDS) for node, content in contents
        ]
        with self.lock:
            sent = list(self.grid.push_messages(messages)) if messages else []
        if len(sent) < len(messages):
            raise WorkerLostError("Flower no longer knows one of the sites")
        waiting = {message_id: at for at, message_id in enumerate(sent)}
        results = {}
        while waiting:
            time.sleep(POLL_SECONDS * (1 + len(waiting) / 4))
            with self.lock:
                replies = list(self.grid.pull_messages(list(waiting)))
            for reply in replies:
                if reply.has_error():
                    raise WorkerLostError(reply.error.reason)
                at = waiting.pop(reply.metadata.reply_to_message_id)
                results[at] = read(at, reply)
        return [results[at] for at in range(len(sent))]


def wait_for_nodes(grid: Grid, count: int) -> list[int]:
    while len(nodes := sorted(grid.get_node_ids())) < count:
        time.sleep(POLL_SECONDS)
    return nodes
