"""Which runs' plug-ins this user has chosen to run.

The record lies outside the run folders, because nothing inside a folder can vouch for that folder.
"""

import os
from contextlib import suppress
from pathlib import Path

from fedcss.core.errors import RunError
from fedcss.core.seeds import digest
from fedcss.experiment.planning.plugin_code import PluginCode
from fedcss.store.files import write_text
from fedcss.store.run_folder import RunFolder


def vouch_for(folder: RunFolder, code: PluginCode) -> None:
    """Note that the user ran this code into this folder. Failing that, they will be asked later."""
    with suppress(RunError):
        write_text(_record(folder, code), "")


def is_trusted(folder: RunFolder, code: PluginCode) -> bool:
    return _record(folder, code).is_file()


def _record(folder: RunFolder, code: PluginCode) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "fedcss" / "trusted" / digest(folder.path.resolve(), code.digest)
