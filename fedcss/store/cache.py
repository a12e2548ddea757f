"""Work that runs share, kept under a hash of all that determines it.

The cache holds patient data and is as private as a run's `private/` folder. Any part of it may be
deleted between runs, and a damaged entry is simply made again.
"""

import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import torch
from filelock import FileLock

from fedcss.core.payloads import Arrays
from fedcss.store.arrays import DamagedFileError, load_arrays, save_arrays
from fedcss.store.files import private_folder

ROWS_PER_SHARD = 1024


def cache_folder(topic: str) -> Path:
    user_caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("FEDCSS_CACHE") or user_caches / "fedcss")
    return private_folder(root / topic)


def once(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays in a file, computed first if need be. Others who want them meanwhile wait."""
    with suppress(DamagedFileError):
        return load_arrays(path)
    with FileLock(private_folder(path.parent) / f"{path.stem}.lock", mode=0o600):
        with suppress(DamagedFileError):
            return load_arrays(path)
        save_arrays(path, compute())
    return load_arrays(path)


def cached(topic: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    return once(cache_folder(topic) / f"{key}.safetensors", compute)


def cached_rows(
    topic: str, key: str, digests: Sequence[str], compute: Callable[[list[int]], torch.Tensor]
) -> torch.Tensor:
    """One row for each digest. `compute` gets only the positions that no run has computed yet."""
    folder = cache_folder(f"{topic}/{key}")
    wanted = {bytes.fromhex(digest): at for at, digest in enumerate(digests)}
    rows: dict[bytes, torch.Tensor] = {}
    for path in folder.glob("*.safetensors"):
        with suppress(DamagedFileError):
            positions = _positions(path)
            if found := positions.keys() & wanted.keys():
                stored = load_arrays(path)["rows"]
                rows |= {name: stored[positions[name]] for name in found}
    missing = [name for name in wanted if name not in rows]
    for start in range(0, len(missing), ROWS_PER_SHARD):
        names = missing[start : start + ROWS_PER_SHARD]
        fresh = compute([wanted[name] for name in names])
        index = torch.tensor([list(name) for name in names], dtype=torch.uint8)
        save_arrays(folder / f"{uuid.uuid4().hex}.safetensors", {"digests": index, "rows": fresh})
        rows |= zip(names, fresh, strict=True)
    return torch.stack([rows[bytes.fromhex(digest)] for digest in digests])


@lru_cache(maxsize=4096)
def _positions(shard: Path) -> dict[bytes, int]:
    return {name.tobytes(): at for at, name in enumerate(load_arrays(shard)["digests"].numpy())}
