"""Which fedcss this is."""

from functools import cache
from importlib.resources import files
from pathlib import Path

from fedcss.core.seeds import digest, file_digest

VERSION = "0.2.0"


@cache
def code_digest() -> str:
    """Changes with any line of the code that computes, so that no cache outlives it."""
    folders = [files(f"fedcss.{name}") for name in ("data", "learning", "method", "strategies")]
    sources = (path for folder in folders for path in sorted(Path(str(folder)).rglob("*.py")))
    return digest(VERSION, [file_digest(path) for path in sources])
