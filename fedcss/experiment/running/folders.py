"""Matching plans with run folders, so that nothing stale is reused and nothing is overwritten."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.machine import cpu_count
from fedcss.engine.plan import Plan
from fedcss.experiment.planning.drafts import Draft
from fedcss.experiment.planning.lookup import choices, context
from fedcss.experiment.planning.validation import validate
from fedcss.scenario.document import read_document
from fedcss.scenario.options import Context
from fedcss.scenario.schema import Scenario, with_site_data_completed
from fedcss.store.files import file_name
from fedcss.store.run_folder import RunFolder

ADVICE = "use another --out or name, or delete the folder"


@dataclass(frozen=True)
class Job:
    plan: Plan
    folder: RunFolder

    @property
    def name(self) -> str:
        return self.plan.scenario.name

    def is_complete(self) -> bool:
        """Raises an InputError if the folder holds anything but this very run."""
        folder, summary = self.folder, self.folder.read_summary()
        if summary is None:
            if folder.is_unused():
                return False
            raise InputError(f"{folder.path}: exists, and is not a run folder; {ADVICE}")
        if stored := stored_scenario(folder):
            free = {"description": True, "resources": {"gpus_per_site"}}
            was, now = (one.model_dump(exclude=free) for one in (stored, self.plan.scenario))  # type: ignore[arg-type]
            if changed := ", ".join(_differences(was, now)):
                raise InputError(f"{folder.path}: holds a run that differs in {changed}; {ADVICE}")
        elif summary["status"] == "complete" or (folder.private / "journal").exists():
            raise InputError(f"{folder.scenario}: missing or damaged; {ADVICE}")
        if summary["data_digest"] != self.plan.data_digest:
            raise InputError(f"{folder.path}: the data or weights have changed since; {ADVICE}")
        return bool(summary["status"] == "complete")


def make_job(plan: Plan, out: Path, *, local: bool) -> Job:
    """Fix the threads of a site, on which the rounding depends. A resumed run keeps its number."""
    scenario = plan.scenario
    folder = RunFolder(out.absolute() / file_name(scenario.name))
    threads = scenario.resources.cpus_per_site
    if threads is None and (stored := stored_scenario(folder)):
        threads = stored.resources.cpus_per_site
    if threads is None:
        threads = max(1, cpu_count() // len(plan.sites)) if local else 1
    resources = scenario.resources.model_copy(update={"cpus_per_site": threads})
    return Job(replace(plan, scenario=scenario.model_copy(update={"resources": resources})), folder)


def stored_scenario(folder: RunFolder, *, trust: bool = False) -> Scenario | None:
    """A folder without `private/` came from elsewhere, so its Python file is not run."""
    if not folder.scenario.is_file():
        return None
    trusted = trust or folder.private.is_dir()
    document = with_site_data_completed(read_document(folder.scenario))
    draft = Draft(
        str(folder.scenario),
        document,
        context(folder.path) if trusted else Context(choices, folder.path),
    )
    scenario, problems = validate(draft)
    return None if problems else scenario


def _differences(was: Any, now: Any, key: str = "") -> Iterator[str]:
    """The dotted keys that differ. The order of the sites counts: it is the order of every sum."""
    if isinstance(was, dict) and isinstance(now, dict) and list(was) == list(now):
        for name in now:
            yield from _differences(was[name], now[name], f"{key}.{name}".lstrip("."))
    elif was != now or isinstance(was, dict):
        yield key
