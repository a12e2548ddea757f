"""The ways in which fedcss fails on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """The user's scenario, data or command is at fault. Each problem names its file and cause."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class RunError(Exception):
    """A run could not be finished, for a reason that the message explains in full."""


class DamagedFileError(RunError):
    """A file that fedcss has stored is missing, unreadable, or not as it was written."""


@contextmanager
def blamed_on(plug_in: str) -> Iterator[None]:
    """Report whatever a user's code raises as bad input, under the name of that code."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{plug_in} failed: {type(error).__name__}: {error}") from error
