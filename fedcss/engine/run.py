"""One run in its folder, from the first stage that is missing to the final files."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedcss.core.errors import DamagedFileError, RunError
from fedcss.core.payloads import MEMORY, Arrays, without
from fedcss.device import unused_gpu, within
from fedcss.engine import inheritance, results
from fedcss.engine.credits import methods_of
from fedcss.engine.events import Note, Notify, Progress
from fedcss.engine.first_step import share_first_step
from fedcss.engine.loop import Federation
from fedcss.engine.messages import Transport, WorkerLostError
from fedcss.engine.own_models import own_model
from fedcss.engine.plan import Plan, strategy_of
from fedcss.engine.secure import SecureSum
from fedcss.method.extras import ExtendedServer
from fedcss.metrics.table import Known
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.client_state import superseded
from fedcss.store.history import History
from fedcss.store.run_folder import FORMAT, UNSCORED, RunFolder

SITE_STATE = ("shelf", "own", "previous", "scratch")
"""The folders of a site that a run fills. Its ledger and its noise key lie outside them."""


def begin_run(
    plan: Plan, folder: RunFolder, identity: dict[str, str], origins: Sequence[dict[str, Any]] = ()
) -> dict[str, Any]:
    """Claim a folder for a plan, and return its summary so far.

    A real server cannot know what is withheld, and under differential privacy nobody may. A folder
    of an earlier format keeps that format, and the digests that it is recognised by. `origins` are
    the runs that it is made from.
    """
    scenario = plan.scenario
    withheld = [{"step": s, "site": at, "class": c} for s, at, c in plan.withheld()]
    earlier = folder.read_summary() or {"format": FORMAT}
    if earlier["format"] < FORMAT:
        identity = folder.identity()
    if scenario.privacy.dp:
        folder.hide_identity(identity)
        identity = {}
    with within(scenario.resources):
        summary = {
            "format": earlier["format"],
            "status": "incomplete",
            "name": scenario.name,
            "task": scenario.task,
            "strategy": Path(scenario.strategy.name).name,
            "methods": methods_of(scenario),
            "pooled": strategy_of(scenario).pooled,
            "classes": plan.steps[-1].classes,
            "withheld": withheld if plan.client_data and not scenario.privacy.dp else None,
            "sites": list(plan.sites),
            "scored": plan.scored,
            "external": plan.external,
            "grouped": plan.grouped,
            **identity,
            **results.environment(),
        }
    if origins := origins or earlier.get("origins", ()):
        summary["origins"] = origins
    folder.write_summary(summary)
    results.write_arrivals(plan, folder)
    return summary


def finish_run(
    plan: Plan,
    folder: RunFolder,
    summary: dict[str, Any],
    transport: Transport,
    secure_sum: SecureSum,
    notify: Notify,
) -> None:
    """Run what remains. If what a site has kept is damaged, a simulated run starts anew."""
    try:
        if plan.client_data and _has_ended_before(plan, folder):
            _forget(folder)
        _run_stages(plan, folder, summary, transport, secure_sum, notify)
    except DamagedFileError as error:
        if not plan.client_data:
            raise
        notify(Note(plan.scenario.name, f"{error}; the run starts anew, to make it again"))
        _forget(folder)
        _run_stages(plan, folder, summary, transport, secure_sum, notify)


def finish_unscored(plan: Plan, folder: RunFolder, summary: dict[str, Any]) -> None:
    """End a run that has inherited every step, and has no images to be scored on."""
    history, last = History(folder), plan.steps[-1].index
    entries = [e for step in plan.steps if (one := history.read(step.index)) for e in one.entries]
    scores = results.write_tables(plan, folder, entries)
    server = ExtendedServer(strategy_of(plan.scenario), plan.scenario)
    with within(plan.scenario.resources):
        _write_models(plan, folder, server, inheritance.model_after(history, last))
    ended = _with_earlier_spending(summary | results.outcome(plan, entries, scores))
    folder.write_summary(ended | {"status": UNSCORED})


def _run_stages(
    plan: Plan,
    folder: RunFolder,
    summary: dict[str, Any],
    transport: Transport,
    secure_sum: SecureSum,
    notify: Notify,
) -> None:
    """If a stage fails, the folder says so and keeps every finished stage."""
    name = plan.scenario.name

    def note(text: str) -> None:
        notify(Note(name, text))

    def show(activity: str) -> None:
        notify(Progress(name, len(journal.entries), len(federation.stages), activity))

    history = History(folder)
    federation = Federation(
        plan, folder, inheritance.Remembering(transport, history), secure_sum, show
    )
    journal = federation.journal
    for damage in journal.damage:
        note(f"{damage}; going back to the checkpoint before it")
    if transport.place == "local" and (idle := unused_gpu(plan.scenario.resources)):
        note(idle)
    if journal.entries:
        note(f"resuming after {len(journal.entries)} of {len(federation.stages)} stages")
    summary = summary | {"backend": transport.backend}
    known: Known = {}
    try:
        with within(plan.scenario.resources):
            inherits = inheritance.is_inherited(history, 0)
            if plan.client_data and not inherits and share_first_step(federation):
                note("step 0 is shared with another run")
            while len(journal.entries) < len(federation.stages):
                if inheritance.advance(federation, history).kind == "close":
                    results.write_tables(plan, folder, journal.entries, known)
        scores = results.write_tables(plan, folder, journal.entries, known)
        with within(plan.scenario.resources):
            _write_models(plan, folder, federation.server, load_arrays(journal.model_file))
        ended = _with_earlier_spending(summary | results.outcome(plan, journal.entries, scores))
        folder.write_summary(ended | {"status": "complete"})
    except WorkerLostError:
        raise
    except Exception:
        folder.mark_failed()
        with suppress(RunError):
            results.write_tables(plan, folder, [*journal.entries, federation.entry])
        raise
    _remove(folder, "journal", "sites/*/previous")
    for path in superseded(folder.private / "sites"):
        path.unlink()


def _with_earlier_spending(summary: dict[str, Any]) -> dict[str, Any]:
    """A site that has sent nothing since a withdrawal has still spent what it spent before."""
    if not (summary.get("origins") and (privacy := summary.get("privacy"))):
        return summary
    earlier = summary["origins"][-1]["epsilon"]
    spent = {site: max(now, earlier.get(site, 0)) for site, now in privacy["epsilon"].items()}
    return summary | {"privacy": privacy | {"epsilon": spent}}


def _has_ended_before(plan: Plan, folder: RunFolder) -> bool:
    """Say whether the sites hold the state of steps for which there is no journal any more."""
    records = (History(folder).read(step.index) for step in plan.steps)
    trained = any(record and not record.inherited for record in records)
    return trained and not (folder.private / "journal").exists()


def _forget(folder: RunFolder) -> None:
    _remove(folder, "journal", "history", *(f"sites/*/{kept}" for kept in SITE_STATE))


def _remove(folder: RunFolder, *patterns: str) -> None:
    for pattern in patterns:
        for path in list(folder.private.glob(pattern)):
            shutil.rmtree(path)


def _write_models(plan: Plan, folder: RunFolder, server: ExtendedServer, model: Arrays) -> None:
    """Real sites keep their own models in their own folders.

    Where the public model is not the server's own, that is recorded for a later run to go on from.
    """
    at_sites = plan.client_data and server.strategy.personal(plan.scenario)
    several, final = at_sites or server.strategy.defines("personalise"), server.final(model)
    if several or final.keys() != without(MEMORY, model).keys():
        save_arrays(folder.record(plan.steps[-1].index, "model"), without(MEMORY, model))
    if not several:
        save_arrays(folder.model, final, private=False)
        return
    for site in plan.sites:
        own = own_model(plan, folder, site, plan.steps[-1], server.final(model, site))
        save_arrays(folder.own_model(site), own, private=False)
