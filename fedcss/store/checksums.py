"""The checksum that a safetensors file carries in its header. Checking it needs no torch."""

import mmap
from functools import lru_cache
from pathlib import Path

import xxhash

BLANK = {"checksum": "0" * 32}
"""The metadata to save a file with, so that `seal` can fill in its checksum."""

_LABEL = b'{"__metadata__":{"checksum":"'
_START = 8 + len(_LABEL)
_END = _START + len(BLANK["checksum"])


def seal(path: Path) -> None:
    """Write the checksum into a file that was saved with the metadata `BLANK`."""
    checksum = _checksum(path)
    with path.open("r+b") as file:
        assert file.read(_START).endswith(_LABEL), "safetensors puts the metadata first"
        file.seek(_START)
        file.write(checksum)


def is_intact(path: Path) -> bool:
    """Say whether a file is as it was written. A file without a checksum need only have a header.

    The file is read again only once it has changed.
    """
    try:
        status = path.stat()
        return _is_intact(path, status.st_ino, status.st_size, status.st_ctime_ns)
    except OSError:
        return False


@lru_cache(maxsize=4096)
def _is_intact(path: Path, *_version: int) -> bool:
    with path.open("rb") as file:
        header = file.read(_END)
    if header[8:_START] != _LABEL:
        return header[8:9] == b"{"
    return header[_START:] == _checksum(path)


def _checksum(path: Path) -> bytes:
    """Hash all that follows the checksum: the arrays' names, types, shapes and content."""
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        memoryview(content) as view,
    ):
        return xxhash.xxh3_128_hexdigest(view[_END:]).encode()
