"""A thin Flower app that runs one scenario with the fedcss installed on each machine."""

import json
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.core.version import VERSION
from fedcss.engine.plan import Plan
from fedcss.experiment.running.stored_code import store_code
from fedcss.scenario.document import as_yaml
from fedcss.store.files import write_text
from fedcss.store.run_folder import RunFolder

PROJECT = """\
[project]
name = "fedcss-app"
version = "{version}"

[tool.flwr.app]
publisher = "fedcss"

[tool.flwr.app.components]
serverapp = "fedcss_app:server"
clientapp = "fedcss_app:client"

[tool.flwr.app.config]
out = {out}  # on the SuperLink's machine
"""
MODULE = """\
from pathlib import Path

from fedcss.experiment.deployed import apps

both = apps(Path(__file__).with_name("scenario.yaml"))
server = both[0]
client = both[1]
"""


def write_bundle(plan: Plan, folder: Path) -> None:
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"--out {folder}: exists and is not an empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    out = json.dumps(str(Path("runs").absolute()), ensure_ascii=False)
    write_text(folder / "pyproject.toml", PROJECT.format(version=VERSION, out=out), private=False)
    write_text(folder / "fedcss_app.py", MODULE, private=False)
    document = store_code(plan.scenario, plan.scenario.model_dump(mode="json"), RunFolder(folder))
    write_text(folder / "scenario.yaml", as_yaml(document), private=False)
