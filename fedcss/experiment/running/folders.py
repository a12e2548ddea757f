"""Matching plans with run folders, so that nothing stale is reused and nothing is overwritten."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.machine import cpu_count
from fedcss.engine.plan import Plan
from fedcss.experiment.planning.drafts import Draft
from fedcss.experiment.planning.lookup import Load, context
from fedcss.experiment.planning.plugins import code_digest_of, plugins_of, rename_plugins
from fedcss.experiment.planning.provenance import is_within, leaves
from fedcss.experiment.planning.validation import validate
from fedcss.experiment.running import format_one
from fedcss.experiment.running.identity import files_digest
from fedcss.experiment.running.stored_code import stand_ins
from fedcss.experiment.running.stored_split import is_split_alike, stored_plan, with_split_of
from fedcss.scenario.document import read_document
from fedcss.scenario.schema import Scenario, with_site_data_completed
from fedcss.store.checksums import is_intact
from fedcss.store.files import file_name
from fedcss.store.run_folder import RunFolder

ADVICE = "use another --out or name, or delete the folder"
KEPT_SPLIT = (
    "keeps its images where the original run had them; "
    "its scenario alone would deal them out otherwise, and so give other results"
)


@dataclass(frozen=True)
class Job:
    """A plan, and the folder that it runs in."""

    plan: Plan
    folder: RunFolder
    complete: bool = False
    notes: tuple[str, ...] = ()
    """What the user should know about the state of the folder."""

    @property
    def name(self) -> str:
        return self.plan.scenario.name


def make_job(plan: Plan, out: Path, *, local: bool) -> Job:
    """Give a plan its folder. Raises an InputError if that holds anything but this very run.

    A site's threads are fixed here, as the rounding depends on them. A resumed run keeps its own.
    """
    folder = folder_of(plan, out)
    if stored := stored_like(plan.scenario, folder):
        plan = with_threads(plan, stored.resources.cpus_per_site)
    even_share = max(1, cpu_count() // len(plan.sites)) if local else 1
    return matched(with_threads(plan, even_share), folder)


def folder_of(plan: Plan, out: Path) -> RunFolder:
    return RunFolder(out.absolute() / file_name(plan.scenario.name))


def with_threads(plan: Plan, threads: int | None) -> Plan:
    """Give each site so many threads, unless the scenario already says how many."""
    if plan.scenario.resources.cpus_per_site:
        return plan
    resources = plan.scenario.resources.model_copy(update={"cpus_per_site": threads})
    return replace(plan, scenario=plan.scenario.model_copy(update={"resources": resources}))


def matched(plan: Plan, folder: RunFolder) -> Job:
    """Compare a plan with what its folder holds now."""
    if (summary := folder.read_summary()) is None:
        if folder.is_unused():
            return Job(plan, folder)
        raise InputError(f"{folder.path}: exists, and is not a run folder; {ADVICE}")
    _check_scenario(plan.scenario, folder, summary)
    if not (same := with_the_same_data(plan, folder)):
        raise InputError(f"{folder.path}: the data or weights have changed since; {ADVICE}")
    notes = [KEPT_SPLIT] if keeps_split(summary) else []
    if summary["format"] == 1 and not is_split_alike(plan, same):
        notes = [format_one.OTHER_SPLIT]
    models = (*folder.path.glob(folder.model.name), *folder.path.glob("models/*.safetensors"))
    damaged = [f"{path} is damaged, and is made again" for path in models if not is_intact(path)]
    return Job(same, folder, summary["status"] == "complete" and not damaged, (*notes, *damaged))


def with_the_same_data(plan: Plan, folder: RunFolder) -> Plan | None:
    """Return the plan with the folder's split, or None if the data or the weights have changed."""
    summary = folder.read_summary() or {}
    if summary.get("format") == 1:
        return format_one.as_it_ran(plan, folder)
    if not (stored := folder.identity().get("data_digest")):
        raise InputError(f"{folder.path}: does not say which data it ran on; {ADVICE}")
    if (files := folder.identity().get("files_digest")) and files != files_digest(plan.scenario):
        return None
    kept = with_split_of(stored_plan(plan.scenario, folder), plan) if keeps_split(summary) else plan
    return kept if kept and stored == kept.data_digest else None


def keeps_split(summary: dict[str, Any]) -> bool:
    """Say whether a run has the split of the run that it was made from, and not its scenario's."""
    return bool(summary.get("origins") and summary["origins"][-1]["kept_split"])


def stored_scenario(folder: RunFolder, load: Load) -> Scenario | None:
    """Read a folder's scenario, if it is valid. Only `load` can run a plug-in that it names."""
    if not folder.scenario.is_file():
        return None
    document = with_site_data_completed(read_document(folder.scenario))
    scenario, problems = validate(
        Draft(str(folder.scenario), document, context(folder.path, load=load))
    )
    return None if problems else scenario


def stored_like(scenario: Scenario, folder: RunFolder) -> Scenario | None:
    """Read a folder's scenario with the given scenario's plug-ins in place of its own."""
    return stored_scenario(folder, stand_ins(scenario, folder))


def _check_scenario(scenario: Scenario, folder: RunFolder, summary: dict[str, Any]) -> None:
    code, ran = code_digest_of(scenario), folder.identity().get("code_digest")
    if code and ran and code != ran:
        files = dict.fromkeys(one.code.file.name for one in plugins_of(scenario).values())
        cause = f"{' or '.join(files)}, or a module that it imports, has changed since"
        raise InputError(f"{folder.path}: {cause}; {ADVICE}")
    if not (stored := stored_like(scenario, folder)):
        if str(summary["strategy"]) != Path(scenario.strategy.name).name:
            raise InputError(f"{folder.path}: holds a run that differs in strategy; {ADVICE}")
        if ran and not code:
            raise InputError(f"{folder.path}: holds a run with a plug-in; {ADVICE}")
        if summary["status"] == "complete" or (folder.private / "journal").exists():
            raise InputError(f"{folder.scenario}: missing or damaged; {ADVICE}")
        return
    changed = list(differences(comparable(stored), comparable(scenario)))
    if summary["format"] == 1:  # What later keys do to the data, the data themselves show.
        known = set(leaves(read_document(folder.scenario)))
        changed = [key for key in changed if not _is_later_data_key(key, known)]
    if changed:
        keys = ", ".join(changed)
        raise InputError(f"{folder.path}: holds a run that differs in {keys}; {ADVICE}")


def _is_later_data_key(key: str, known: set[str]) -> bool:
    return "data" in key.split(".")[:3] and not any(
        is_within(leaf, key) or is_within(key, leaf) for leaf in known
    )


def comparable(scenario: Scenario) -> dict[str, Any]:
    """Dump the keys that decide a run. A file counts by its content, which digests cover."""
    document = scenario.model_dump(exclude={"description": True, "resources": {"gpus_per_site"}})
    if scenario.model.file:
        document["model"]["backbone"] = Path()
    return rename_plugins(
        document, scenario, lambda use: use.plugin.attribute if use.plugin.installed else Path()
    )


def differences(was: Any, now: Any, key: str = "") -> Iterator[str]:
    """List the dotted keys that differ. The order of the sites counts, as that of every sum."""
    if isinstance(was, dict) and isinstance(now, dict) and list(was) == list(now):
        for name in now:
            yield from differences(was[name], now[name], f"{key}.{name}".lstrip("."))
    elif isinstance(was, Path) and isinstance(now, Path):
        return
    elif was != now or isinstance(was, dict):
        yield key
