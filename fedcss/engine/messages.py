"""What the server and the sites say to each other. Arrays travel as files, by reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from fedcss.core.errors import DamagedFileError, InputError, RunError

Action = Literal["begin", "train", "mask", "validate", "remember", "evaluate"]


@dataclass(frozen=True)
class Request:
    """A message from the server to one site, which says what to do and where the arrays are."""

    site: str
    client_index: int
    """The site's position in the scenario."""
    folder: Path
    """The site's own folder."""
    action: Action
    step: int
    round: int
    download: Path | None
    """The global model, if it is sent."""
    upload: Path
    """Where the site is to put the first payload of its answer."""
    masked: bool = False
    """The site is to hold its upload back for a secure sum."""
    withheld: tuple[str, ...] = ()
    """The keys of the classes that the secure sum will leave out."""
    extras: Path | None = None
    """The payloads that are sent beside the model, if there are any, packed into one file."""

    def upload_file(self, position: int) -> Path:
        """Name the file of one of the answer's payloads."""
        return self.upload.with_stem(f"{self.upload.stem}+{position}") if position else self.upload


@dataclass(frozen=True)
class Reply:
    """A site's answer to a request: what it has uploaded, or why it has not."""

    kinds: tuple[str, ...] = ()
    """The kind of each payload that the site has put in a file."""
    problems: tuple[str, ...] = ()
    bad_input: bool = False
    damaged: bool = False
    """The problem is a stored file of the site's that cannot be read."""
    epsilon: float | None = None
    """What the site has spent so far, if this reply has cost it privacy."""
    budget_spent: bool = False
    withheld: tuple[str, ...] = ()
    """The classes and payloads behind which the site has fewer groups than privacy.min_count."""
    lacks_previous: bool = False
    """The site cannot read its copy of the previous step's model, and has done nothing."""

    def or_raise(self, request: Request) -> "Reply":
        """Return the reply, or raise the site's problems: a failed site fails the run."""
        if self.bad_input:
            raise InputError(*self.problems)
        if self.problems:
            where = f"step {request.step}, round {request.round}"
            error = DamagedFileError if self.damaged else RunError
            raise error(f"site '{request.site}' failed at {where}: {'; '.join(self.problems)}")
        return self


Answer = Callable[[Request], Reply]


class WorkerLostError(Exception):
    """The process that was working for a site is gone. The stage can be repeated."""


class Transport(Protocol):
    """A way to reach the sites."""

    backend: str
    place: str
    """Where the sites compute: `local`, or something that tells one cluster from another."""

    def exchange(self, requests: Sequence[Request]) -> list[Reply]:
        """Return every reply, in the order of the requests, or raise at the first failure."""
        ...
