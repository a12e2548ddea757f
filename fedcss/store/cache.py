"""Work that runs share, kept under a hash of all that determines it.

The cache holds patient data and is as private as a run's `private/` folder. Any part of it may be
deleted between runs, and a damaged entry is simply made again.
"""

import uuid
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import torch
from filelock import FileLock

from fedcss.core.errors import DamagedFileError
from fedcss.core.payloads import Arrays
from fedcss.core.seeds import digest
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.eviction import make_room, note_use
from fedcss.store.files import cache_folder, private_folder

ROWS_PER_SHARD = 1024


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
    path = cache_folder(topic) / f"{key}.safetensors"
    note_use(path)
    make_room()
    return once(path, compute)


def cached_rows(
    topic: str,
    key: str,
    site: str,
    digests: Sequence[str],
    compute: Callable[[list[int]], torch.Tensor],
) -> torch.Tensor:
    """One row for each digest. `compute` gets only the positions that no run has computed yet.

    Runs that work for the same site take turns, as they want much the same rows.
    """
    folder = cache_folder(f"{topic}/{key}")
    wanted = {bytes.fromhex(one): at for at, one in enumerate(digests)}
    with FileLock(folder / f"{digest(site)}.lock", mode=0o600):
        rows = _stored_rows(folder, wanted.keys())
        make_room()
        missing = [name for name in wanted if name not in rows]
        for start in range(0, len(missing), ROWS_PER_SHARD):
            names = missing[start : start + ROWS_PER_SHARD]
            fresh = compute([wanted[name] for name in names])
            index = torch.tensor([list(name) for name in names], dtype=torch.uint8)
            shard = folder / f"{uuid.uuid4().hex}.safetensors"
            save_arrays(shard, {"digests": index, "rows": fresh})
            rows |= zip(names, fresh, strict=True)
    return torch.stack([rows[bytes.fromhex(one)] for one in digests])


def _stored_rows(folder: Path, wanted: Set[bytes]) -> dict[bytes, torch.Tensor]:
    rows = {}
    for path in folder.glob("*.safetensors"):
        try:
            positions = _positions(path)
            if found := positions.keys() & wanted:
                note_use(path)
                stored = load_arrays(path)["rows"]
                rows.update({name: stored[positions[name]] for name in found})
        except DamagedFileError:
            path.unlink(missing_ok=True)
    return rows


@lru_cache(maxsize=4096)
def _positions(shard: Path) -> dict[bytes, int]:
    """Read a shard's index alone. The whole shard is verified when its rows are wanted."""
    digests = load_arrays(shard, verify=False)["digests"]
    return {name.tobytes(): at for at, name in enumerate(digests.numpy())}
