"""A quicker start for the processes that fedcss owns: its command, and those under Ray."""

import gc
import importlib
from functools import cache


@cache
def preload(module: str) -> None:
    """Import a large module, and keep the garbage collector away from all that it brings.

    Imports make millions of objects that are never garbage. Walking them again and again takes a
    seventh of the time that importing torch does, and also delays the exit.
    """
    gc.disable()
    try:
        importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
