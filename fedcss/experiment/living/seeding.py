"""Filling a new run's folder with copies of what it takes over from a finished run."""

import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError
from fedcss.core.payloads import MEMORY, Arrays, without
from fedcss.engine.ledger import KEY, Ledger
from fedcss.engine.plan import Plan, privacy_terms
from fedcss.engine.run import finish_unscored
from fedcss.experiment.living.original import Original
from fedcss.experiment.running.identity import code_identity, identity_of
from fedcss.experiment.running.stored_split import Contents, contents_of, images_in
from fedcss.experiment.running.wiring import claim
from fedcss.method.statistics import units
from fedcss.store.arrays import save_arrays
from fedcss.store.files import copy_private, write_text
from fedcss.store.history import History, SiteFiles, StepRecord
from fedcss.store.journal import Entry
from fedcss.store.run_folder import RunFolder

UNFINISHED = "copying"
"""This file is in `private/` until all the copies are there."""


@dataclass(frozen=True)
class Inheritance:
    """What a plan takes over from a finished run."""

    original: Original
    plan: Plan
    steps: Mapping[int, int]
    """For each step that is taken over, its number in the original and its number in the plan."""
    withdrawn: str | None = None
    kept_split: bool = False
    """Its images keep the original's places, where its scenario would deal them otherwise."""

    @property
    def origins(self) -> list[dict[str, Any]]:
        """The line of runs that it descends from, as its summary lists them."""
        summary = self.original.summary
        origin = {
            "action": "withdrawn" if self.withdrawn else "continued",
            "run": summary["name"],
            "steps": len(self.steps),
            "site": self.withdrawn,
            "kept_split": self.kept_split,
        }
        if spent := (summary.get("privacy") or {}).get("epsilon"):
            origin["epsilon"] = {name: spent[name] for name in self.plan.sites if name in spent}
        return [*summary.get("origins", ()), origin]


def check_apart(original: Path, folder: RunFolder, advice: str) -> None:
    """Refuse a new folder that is the original's own, or lies within it."""
    if folder.path.resolve().is_relative_to(original.resolve()):
        raise InputError(f"{folder.path}: would change {original}, which must stay; {advice}")


def is_half_copied(folder: RunFolder) -> bool:
    return (folder.private / UNFINISHED).is_file()


def seed(
    inheritance: Inheritance,
    folder: RunFolder,
    models: Iterable[Arrays] | None = None,
    *,
    scored: bool = True,
) -> None:
    """Make an unused folder into a stopped run, which needs nothing of the original to go on.

    `models` has the server's model after each step, where they are not the original's. A run that
    is not to be `scored` has inherited all its steps, and ends here without a look at any image.
    """
    original, plan = inheritance.original, inheritance.plan
    with folder.locked():
        if is_half_copied(folder):
            _clear(folder)
        elif not folder.is_unused():
            raise InputError(f"{folder.path}: has been written to meanwhile; use another --out")
        write_text(folder.private / UNFINISHED, "")
        _copy_ledgers(inheritance, folder)
        _copy_steps(inheritance, folder)
        _write_models(inheritance, folder, models or map(original.model_after, inheritance.steps))
        contents = contents_of(plan) if scored else _contents(inheritance)
        identity = identity_of(plan) if scored else code_identity(plan)
        summary = claim(plan, folder, identity, contents, inheritance.origins)
        if not scored:
            finish_unscored(plan, folder, summary)
        (folder.private / UNFINISHED).unlink()


def _contents(inheritance: Inheritance) -> Contents | None:
    """Return the original's digests of the images that remain."""
    if not (contents := inheritance.original.contents):
        return None
    return replace(
        contents, images={i.id: contents.images[i.id] for i in images_in(inheritance.plan)}
    )


def _clear(folder: RunFolder) -> None:
    kept = (folder.private, folder.private / "lock", folder.private / UNFINISHED)
    for path in (*folder.path.iterdir(), *folder.private.iterdir()):
        if path in kept:
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _copy_ledgers(inheritance: Inheritance, folder: RunFolder) -> None:
    """The server's noise follows from all that it is added to, so its key can stay the same."""
    original, plan = inheritance.original, inheritance.plan
    if (key := original.folder.private / KEY).is_file():
        copy_private(key, folder.private / key.name)
    for index, site in enumerate(plan.sites):
        terms = privacy_terms(plan.scenario.at_site(site), plan.steps)
        if terms and site in original.plan.client_data:
            heir = Ledger(folder.site(index, site), terms)
            Ledger(original.site_folder(site), terms).hand_down(heir, inheritance.steps)
            if original.summary["privacy"]["epsilon"][site] and not heir.charges:
                cause = "has lost its ledger, so it cannot tell what it has spent; restore it"
                raise InputError(f"{original.site_folder(site)}: {cause} from a backup")


def _write_models(inheritance: Inheritance, folder: RunFolder, models: Iterable[Arrays]) -> None:
    for step, model in zip(inheritance.steps.values(), models, strict=True):
        save_arrays(folder.record(step, "model"), without(MEMORY, model))
        History(folder).write_memory(step, model)


def _copy_steps(inheritance: Inheritance, folder: RunFolder) -> None:
    """Copy each step's record and uploads, and the sites' files as they were after the last."""
    original, plan, steps = inheritance.original, inheritance.plan, inheritance.steps
    if not steps:
        return
    remembered = original.has_remembered(len(steps), plan)
    indices = {str(at): name for at, name in enumerate(original.plan.clients)}
    for was, now in steps.items():
        record, done = original.records[was], remembered or was != max(steps)
        entries = [_entry(one, inheritance, now) for one in record.entries]
        trained, closed = (_files(one, inheritance) for one in (record.trained, record.closed))
        copied = StepRecord(entries, trained, closed if done else None, inherited=True)
        History(folder).write(now, replace(copied, remembered=done))
        for path in original.folder.record(was, "").parent.glob(f"{was}-*-*.safetensors"):
            _, sender, rest = path.stem.split("-", 2)
            if (site := indices.get(sender)) is None:
                copy_private(path, folder.record(now, f"{sender}-{rest}"))
            elif site in plan.clients:
                copy_private(path, folder.record(now, f"{plan.clients.index(site)}-{rest}"))
    files = original.site_files(max(steps), remembered=remembered) or {}
    for index, site in enumerate(plan.sites):
        for name in files.get(site, ()):
            if copy := _renumbered(name, steps):
                copy_private(original.site_folder(site) / name, folder.site(index, site) / copy)


def _files(files: SiteFiles | None, inheritance: Inheritance) -> SiteFiles | None:
    if files is None:
        return None
    return {
        site: {
            copy: listed[name] for name in listed if (copy := _renumbered(name, inheritance.steps))
        }
        for site, listed in files.items()
        if site in inheritance.plan.sites
    }


def _renumbered(name: str, steps: Mapping[int, int]) -> str | None:
    """Name a site's file in the new run, or return None if its step is left out.

    Steps move up only for statistics, whose sites keep nothing but the units that they counted.
    """
    counted = f"shelf/{units.FILE}"
    if not (found := re.fullmatch(counted.format(r"(\d+)"), name)):
        return name
    return counted.format(steps[int(found[1])]) if int(found[1]) in steps else None


def _entry(entry: Entry, inheritance: Inheritance, step: int) -> Entry:
    """Leave out the withdrawn site's rows, and validation within steps if the plan has none."""
    if not inheritance.plan.scenario.evaluation.every:
        messages = [one for one in entry.messages if one.kind != "evaluation"]
        entry = replace(entry, messages=messages, validations=[])

    def kept(rows: list[Any]) -> list[Any]:
        named = (
            (row, {getattr(row, f, "") for f in ("site", "sender", "receiver")}) for row in rows
        )
        return [
            row._replace(step=step) for row, sites in named if inheritance.withdrawn not in sites
        ]

    tables: dict[str, Any] = {f: kept(v) for f, v in vars(entry).items() if isinstance(v, list)}
    return replace(entry, seconds={}, **tables)
