"""Which runs' plug-ins this user has chosen to run.

The record lies outside the run folders, because nothing inside a folder can vouch for that folder.
"""

import os
from contextlib import suppress
from pathlib import Path

from fedcss.core.errors import InputError, RunError
from fedcss.core.seeds import digest
from fedcss.experiment.planning import loading
from fedcss.experiment.planning.family import Family
from fedcss.experiment.planning.lookup import Load
from fedcss.experiment.planning.plugins import from_code, uses_of
from fedcss.scenario.options import Context, Options
from fedcss.scenario.schema import Scenario
from fedcss.store.files import write_text
from fedcss.store.run_folder import RunFolder


def vouch_for(folder: RunFolder, scenario: Scenario) -> None:
    """Note that the user ran these plug-ins into this folder. Failing that, they will be asked."""
    for use in uses_of(scenario):
        with suppress(RunError):
            mark = use.name if use.plugin.installed else use.plugin.code.digest
            write_text(_record(folder, mark), "")


def if_trusted(folder: RunFolder, *, trust: bool) -> Load:
    """Load a folder's plug-ins if the user ran them into it, or says to `trust` them."""

    def load(family: Family, name: str, task: str | None, context: Context) -> type[Options]:
        address = loading.Address.of(name, context)
        code = address.read()
        if not (trust or _record(folder, code.digest if code else name).is_file()):
            what = f"run {', '.join(code.sources)} in {code.root}" if code else f"import {name}"
            raise InputError(
                f"{folder.path}: this would {what}; read the code, and pass --trust-code"
            )
        if code:
            return from_code(family, code, address.attribute, task)
        return loading.load(family, name, task, context)

    return load


def _record(folder: RunFolder, mark: str) -> Path:
    """`mark` is the digest of a user's code, or the dotted path of a library's class."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "fedcss" / "trusted" / digest(folder.path.resolve(), mark)
