"""Run a function in a process group of its own, so that all it starts can be stopped at once.

Flower's simulation hangs when it is interrupted, and Ray's processes outlive a killed driver.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

Work = Callable[[Path, Callable[[Any], None]], None]
"""Gets a scratch folder, and a function that sends a value to the parent."""


class ProcessDiedError(Exception):
    """The process ended before its caller had heard enough. The message is the end of its log."""


def isolated(
    work: Work, environment: Callable[[Path], Mapping[str, str]]
) -> Generator[Any, None, None]:
    """Yield what `work` sends. Closing the iterator kills every process of the group."""
    ours, theirs = Pipe()
    # Ray puts sockets in the scratch folder, and most paths in TMPDIR are too long for those.
    with (
        tempfile.TemporaryDirectory("", "fedcss-", "/tmp", ignore_cleanup_errors=True) as name,
        ours,
    ):
        scratch = Path(name)
        paths = os.pathsep.join(path or str(Path.cwd()) for path in sys.path)
        with (scratch / "log").open("wb") as log, theirs:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), name],
                env={**os.environ, **environment(scratch), "PYTHONPATH": paths},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            ours.send(work)
            while True:
                yield ours.recv()
        except (EOFError, ConnectionError):
            lines = (scratch / "log").read_text(errors="replace").strip().splitlines()
            raise ProcessDiedError("\n".join(lines[-12:])) from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def _serve(parent: "Connection[Any, Any]", scratch: Path) -> None:
    os.set_inheritable(parent.fileno(), False)
    work: Work = parent.recv()
    lock = threading.Lock()

    def send(value: Any) -> None:
        with lock:
            parent.send(value)

    def die_with_parent() -> None:
        parent.poll(None)
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=die_with_parent, daemon=True).start()
    try:
        work(scratch, send)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)  # Flower's threads would keep a plain exit waiting.


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), Path(sys.argv[2]))
