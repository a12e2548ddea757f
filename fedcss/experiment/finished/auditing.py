"""`fedcss audit`: open a run with its data, train the reference runs, and write `audit.json`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fedcss.audit.case import Case
from fedcss.audit.copies import copying
from fedcss.audit.findings import Auditor
from fedcss.audit.losses import REFERENCES, halved
from fedcss.audit.perceptual import load_measures
from fedcss.audit.rates import Unit
from fedcss.audit.releases import OBSERVERS, Observer
from fedcss.core.errors import RunError
from fedcss.engine.events import Notify
from fedcss.engine.plan import Plan, strategy_of
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.running.batch import Backend, run_batch
from fedcss.learning.device import within
from fedcss.method.classification.base import FeatureClassifier
from fedcss.scenario.settings import Evaluation
from fedcss.store.files import private_folder, write_json
from fedcss.store.run_folder import FORMAT, RunFolder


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
    if not case.recorded and case.strategy.sends(plan.scenario):
        remarks.append(
            "This run kept no record of its uploads, so only its final model is audited."
        )
        observers = ("holder",)
    if any(item.part for held in plan.holdings.values() for item in held.items["test"][:1]):
        remarks.append(
            "The data brought their own split. If it is not random, the tests measure that too."
        )
    with run.folder.locked():
        needed = backend and not isinstance(case.strategy, FeatureClassifier)
        references = _references(plan, run.folder, backend, notify) if needed and backend else []
        measures, missing = load_measures() if perceptual else ({}, [])
        with within(plan.scenario.resources):
            auditor = Auditor(case, references, run.summary.get("privacy"))
            audits = [auditor.audit(observer, unit) for observer in observers]
            copies = copying(case, measures)
        earlier = (
            json.loads(run.folder.audit.read_bytes())["audits"]
            if run.folder.audit.is_file()
            else []
        )
        merged = {(one["observer"], one["unit"]): one for one in (*earlier, *audits)}
        found = {
            "format": FORMAT,
            "remarks": remarks + missing,
            "audits": list(merged.values()),
            "copying": copies,
        }
        write_json(run.folder.audit, found, private=False)
    return found


def _references(plan: Plan, folder: RunFolder, backend: Backend, notify: Notify) -> list[Case]:
    plans = []
    for number in range(REFERENCES):
        changes = {"name": f"reference-{number}", "evaluation": Evaluation()}
        holdings = {site: halved(held, number) for site, held in plan.holdings.items()}
        plans.append(
            replace(plan, scenario=plan.scenario.model_copy(update=changes), holdings=holdings)
        )
    ended = run_batch(plans, private_folder(folder.private / "references"), backend, None, notify)
    if problems := [problem for _, outcome in ended for problem in outcome.problems]:
        raise RunError(f"a reference run failed: {'; '.join(problems)}")
    return [_case(job.plan, job.folder) for job, _ in ended]


def _case(plan: Plan, folder: RunFolder) -> Case:
    return Case(
        plan.scenario, strategy_of(plan.scenario), plan.steps, plan.holdings, plan.source, folder
    )
