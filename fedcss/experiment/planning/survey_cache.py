"""Remembering what looking through a data set has shown. Unlike `store.cache` it needs no torch."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from fedcss.core.errors import RunError
from fedcss.core.seeds import digest
from fedcss.core.version import code_digest
from fedcss.store.checksums import BLANK, is_intact, seal
from fedcss.store.eviction import note_use
from fedcss.store.files import atomic, cache_folder

MOST_FILES = 500
MOST_BYTES = 1e9
IDLE_SECONDS = 30 * 24 * 3600

Arrays = dict[str, NDArray[Any]]


def remembered(key: object, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays that are stored under a key. If they are missing or damaged, compute them."""
    name = digest(key, code_digest("fedcss.data", "fedcss.experiment.planning.survey"))
    path = cache_folder("surveys") / f"{name}.safetensors"
    with suppress(SafetensorError, OSError):
        if is_intact(path):
            note_use(path)
            return load_file(path)
    arrays = compute()
    with suppress(RunError, SafetensorError):  # A full disk only makes the next check slower.
        _forget_old(path.parent)
        with atomic(path) as partial:
            save_file(arrays, partial, BLANK)
            seal(partial)
    return arrays


def _forget_old(folder: Path) -> None:
    """Delete the files that have been idle for long, and the oldest of those beyond the limits."""
    files = {}
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # Another process may be deleting too.
            files[path] = path.stat()
    total = 0
    for count, path in enumerate(sorted(files, key=lambda path: -files[path].st_mtime), 1):
        total += files[path].st_size
        idle = time.time() - files[path].st_mtime
        if count >= MOST_FILES or total > MOST_BYTES or idle > IDLE_SECONDS:
            with suppress(OSError):
                path.unlink()
