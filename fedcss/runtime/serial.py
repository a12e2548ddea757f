"""Every site in this process, one after another: for debuggers and profilers."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedcss.engine.messages import Answer, Reply, Request


@dataclass
class SerialTransport:
    """Answers each site's request in this process, one after another."""

    answer: Answer
    backend: str = "serial"
    place: str = "local"

    def exchange(self, requests: Sequence[Request]) -> list[Reply]:
        return [self.answer(request).or_raise(request) for request in requests]
