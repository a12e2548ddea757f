"""`fedcss audit`: open a run with its data, train the reference runs, and write `audit.json`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedcss.audit.case import Case
from fedcss.audit.copies import copying
from fedcss.audit.findings import Auditor
from fedcss.audit.layout import FORMAT, read_audit, without_counts
from fedcss.audit.losses import REFERENCES, halved
from fedcss.audit.matching import Unit
from fedcss.audit.perceptual import load_measures
from fedcss.audit.releases import OBSERVERS, Observer
from fedcss.core.errors import InputError, RunError
from fedcss.device import within
from fedcss.engine.events import Notify
from fedcss.engine.plan import Plan, strategy_of
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.running.batch import Backend, run_batch
from fedcss.method.classification.base import FeatureClassifier
from fedcss.method.records import UploadRecord
from fedcss.scenario.settings import Evaluation
from fedcss.store.files import private_folder, write_json
from fedcss.store.run_folder import RunFolder


def audit_run(
    run: StoredRun,
    observers: Sequence[Observer],
    unit: Unit,
    backend: Backend | None,
    notify: Notify,
    *,
    perceptual: bool,
) -> dict[str, Any]:
    """Without a backend no reference run is trained. Earlier observers and units are kept."""
    plan, remarks = run.plan(), list[str]()
    case, observers = _case(plan, run.folder), observers or OBSERVERS
    if not case.recorded and case.strategy.uploads:
        remarks.append(
            "This run has no complete record of its uploads, so only its final model is audited."
        )
        observers = ("holder",)
    tested = UploadRecord(case.strategy, run.folder).usual
    if untested := [kind.name for kind in case.strategy.uploads if kind != tested]:
        remarks.append(
            f"Sites also sent {', '.join(untested)}, which no test reads by itself. "
            "The server may thus know more than these tests show."
        )
    if any(item.part for held in plan.client_data.values() for item in held.items["test"][:1]):
        remarks.append(
            "The data brought their own split. If it is not random, the tests measure that too."
        )
    if run.summary.get("grouped") is False:
        remarks.append("The data name no patient, lesion or video, so images count as groups.")
    if plan.scenario.privacy.dp:
        remarks.append(
            "Under differential privacy rates are rounded, and counts stay in the private folder."
        )
    with run.folder.locked():
        needed = backend and not isinstance(case.strategy, FeatureClassifier)
        references = _references(plan, run.folder, backend, notify) if needed and backend else []
        measures, missing = load_measures() if perceptual else ({}, [])
        with within(plan.scenario.resources):
            auditor = Auditor(case, references, run.summary.get("privacy"))
            audits = [auditor.audit(observer, unit) for observer in observers]
            copies = copying(case, measures)
        found = {
            "format": FORMAT,
            "remarks": remarks + missing,
            "audits": audits,
            "copying": copies,
        }
        return _store(found, run.folder, noisy=bool(plan.scenario.privacy.dp))


def _store(found: dict[str, Any], folder: RunFolder, *, noisy: bool) -> dict[str, Any]:
    """Write the audit, and return its public form. Where counts are `noisy`, true ones are not."""
    whole = folder.private / folder.audit.name if noisy else folder.audit
    merged = {(one["observer"], one["unit"]): one for one in (*_earlier(whole), *found["audits"])}
    found = found | {"audits": list(merged.values())}
    if noisy:
        write_json(whole, found)
        found = without_counts(found)
    write_json(folder.audit, found, private=False)
    return found


def _earlier(path: Path) -> list[dict[str, Any]]:
    """The audits that are worth keeping. A damaged file, or one of older tests, is replaced."""
    with suppress(InputError):
        if (earlier := read_audit(path)) and earlier.get("format") == FORMAT:
            return list(earlier["audits"])
    return []


def _references(plan: Plan, folder: RunFolder, backend: Backend, notify: Notify) -> list[Case]:
    plans = []
    for number in range(REFERENCES):
        changes = {"name": f"reference-{number}", "evaluation": Evaluation()}
        client_data = {site: halved(held, number) for site, held in plan.client_data.items()}
        scenario = plan.scenario.model_copy(update=changes)
        plans.append(replace(plan, scenario=scenario, client_data=client_data, scored_only={}))
    ended = run_batch(plans, private_folder(folder.private / "references"), backend, None, notify)
    if problems := [problem for _, outcome in ended for problem in outcome.problems]:
        raise RunError(f"a reference run failed: {'; '.join(problems)}")
    return [_case(job.plan, job.folder) for job, _ in ended]


def _case(plan: Plan, folder: RunFolder) -> Case:
    scenario, strategy = plan.scenario, strategy_of(plan.scenario)
    return Case(scenario, strategy, plan.steps, plan.sites, plan.client_data, plan.source, folder)
