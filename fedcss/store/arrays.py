"""Named arrays on disk."""

import hashlib
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from fedcss.core.errors import DamagedFileError
from fedcss.core.payloads import Arrays
from fedcss.store.checksums import BLANK, is_intact, seal
from fedcss.store.files import atomic


def save_arrays(path: Path, arrays: Arrays, *, private: bool = True) -> None:
    """Write a safetensors file, with a checksum."""
    with atomic(path, private=private) as partial:
        try:
            save_file({name: array.contiguous() for name, array in arrays.items()}, partial, BLANK)
        except SafetensorError as error:
            raise OSError(str(error)) from None
        seal(partial)
        if not private:
            partial.chmod(path.parent.stat().st_mode & 0o666)  # safetensors ignores the umask.


def load_arrays(path: Path, *, verify: bool = True) -> Arrays:
    """Map a file into memory, so that changes to the arrays leave the file as it is.

    Raises a DamagedFileError unless the checksum holds. Turn `verify` off only for a file that was
    written or verified a moment ago.
    """
    try:
        arrays = load_file(path)
    except (SafetensorError, OSError) as error:
        raise DamagedFileError(f"cannot read {path}: {error}") from None
    if verify and not is_intact(path):
        raise DamagedFileError(f"cannot read {path}: its content does not match its checksum")
    return arrays


def arrays_digest(arrays: Arrays) -> str:
    """Hash the names, shapes and content of some arrays."""
    hashed = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hashed.update(f"{name}{array.shape}{array.dtype}".encode())
        hashed.update(array.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()[:32]
