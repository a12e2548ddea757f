"""Digests, and the seeds derived from them: no draw depends on what ran before it."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path

from pydantic_core import to_jsonable_python


def digest(*parts: object) -> str:
    """Hash plain values, paths, dataclasses and options to 32 hexadecimal digits."""
    text = json.dumps(parts, sort_keys=True, default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def derive_seed(*parts: object) -> int:
    """The seed of one purpose, such as (seed, site, step, round, "batches")."""
    return int(digest(*parts)[:15], 16)


def file_digest(path: Path | str) -> str:
    """Hash a file's content; it is read again only once it has changed."""
    status = Path(path).stat()
    return _content_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=200_000)
def _content_digest(path: Path | str, *_version: int) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
