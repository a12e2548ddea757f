"""Networks, losses and statistics for a strategy to use, each loaded on first use.

A strategy that writes `learning.plain_distillation(...)` can be listed and checked without
importing torch. The stub file beside this one lists the names, and where each is defined.
"""

import re
from pathlib import Path

_STUB = Path(__file__).with_suffix(".pyi").read_text("utf-8")
_HOMES = {name: module for module, name in re.findall(r"from (\S+) import (\w+)", _STUB)}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"fedcss.learning has no {name}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)
