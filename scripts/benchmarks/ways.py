"""The two ways to give fedcss a command. Both take the arguments of the Python API."""

import inspect
import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, Protocol

import fedcss

FUNCTIONS = {"audit": "audit_run", "list": "offers", "report": "write_report"}


class Way(Protocol):
    def __call__(self, command: str, *arguments: object, **options: Any) -> None: ...


def through_api(command: str, *arguments: object, **options: Any) -> None:
    """In this process, so that only the first call pays for imports."""
    function = getattr(fedcss, FUNCTIONS.get(command, command))
    taken = inspect.signature(function).parameters
    quiet = {"backend": "serial", "progress": False}
    function(*arguments, **options, **{key: quiet[key] for key in quiet if key in taken})


def through_command_line(command: str, *arguments: object, **options: Any) -> None:
    """In a new process, and on Ray."""
    subprocess.run(command_line(command, *arguments, **options), check=True, capture_output=True)


def command_line(command: str, *arguments: object, **options: Any) -> list[str]:
    return [sys.executable, "-m", "fedcss", command, *map(str, arguments), *_flags(options)]


def _flags(options: dict[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if name == "overrides":
            yield from (f"--set={key}={json.dumps(one)}" for key, one in value.items())
        else:
            yield f"--{name}" if value is True else f"--{name}={value}"
