"""Keeping the cache from filling the disk."""

import os
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pydantic import NonNegativeFloat, TypeAdapter, ValidationError

from fedcss.core.errors import InputError
from fedcss.store.files import cache_folder

DEFAULT_GB = 20
IN_USE_SECONDS = 3600
FOLDERS = ("encoded", "features/*", "first-steps", "generators", "images/*", "label-maps/*")
ENTRY = "[0-9a-f]" * 32 + "*.safetensors"


def note_use(entry: Path) -> None:
    """Mark an entry as used. Doing so every time would have its checksum verified every time."""
    with suppress(OSError):
        if entry.stat().st_mtime < time.time() - IN_USE_SECONDS / 10:
            os.utime(entry)


def make_room() -> None:
    """Delete the entries that were used longest ago, until the rest fit in the limit."""
    setting = os.environ.get("FEDCSS_CACHE_GB") or DEFAULT_GB
    try:
        limit = TypeAdapter(NonNegativeFloat).validate_python(setting) * 1e9
    except ValidationError:
        raise InputError(f"FEDCSS_CACHE_GB: '{setting}' is not a number of gigabytes") from None
    _evict(cache_folder(""), limit, int(time.time()) // 60)


@lru_cache(maxsize=1)
def _evict(root: Path, limit: float, _minute: int) -> None:
    """It lists the whole cache, so a process does it at most once a minute."""
    entries = {}
    for path in (path for folder in FOLDERS for path in root.glob(f"{folder}/{ENTRY}")):
        with suppress(FileNotFoundError):  # Another process is making room too.
            entries[path] = path.stat()
    excess = sum(status.st_size for status in entries.values()) - limit
    for path, status in sorted(entries.items(), key=lambda entry: entry[1].st_mtime):
        if excess <= 0 or status.st_mtime > time.time() - IN_USE_SECONDS:
            return
        path.unlink(missing_ok=True)
        path.with_suffix(".lock").unlink(missing_ok=True)
        excess -= status.st_size
