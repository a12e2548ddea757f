"""One run in its folder, from the first stage that is missing to the final files."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedcss.core.errors import DamagedFileError, RunError
from fedcss.core.payloads import Arrays
from fedcss.device import unused_gpu, within
from fedcss.engine import results
from fedcss.engine.events import Note, Notify, Progress
from fedcss.engine.first_step import share_first_step
from fedcss.engine.loop import Federation
from fedcss.engine.messages import Transport, WorkerLostError
from fedcss.engine.own_models import own_model
from fedcss.engine.plan import Plan, strategy_of
from fedcss.engine.secure import SecureSum
from fedcss.method.extras import ExtendedServer
from fedcss.store.arrays import load_arrays, save_arrays
from fedcss.store.run_folder import FORMAT, RunFolder

SITE_STATE = ("shelf", "own", "previous", "scratch")
"""The folders of a site that a run fills. Its ledger and its noise key lie outside them."""


def begin_run(plan: Plan, folder: RunFolder, identity: dict[str, str]) -> dict[str, Any]:
    """Claim a folder for a plan, and return its summary so far.

    A real server cannot know what is withheld, and under differential privacy nobody may. A folder
    of an earlier format keeps that format, and the digests that it is recognised by.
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
            "pooled": strategy_of(scenario).pooled,
            "classes": plan.steps[-1].classes,
            "withheld": withheld if plan.holdings and not scenario.privacy.dp else None,
            "sites": list(plan.sites),
            "scored": plan.scored,
            "external": plan.external,
            "grouped": plan.grouped,
            **identity,
            **results.environment(),
        }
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
        _run_stages(plan, folder, summary, transport, secure_sum, notify)
    except DamagedFileError as error:
        if not plan.holdings:
            raise
        notify(Note(plan.scenario.name, f"{error}; the run starts anew, to make it again"))
        _remove(folder, "journal", *(f"sites/*/{kept}" for kept in SITE_STATE))
        _run_stages(plan, folder, summary, transport, secure_sum, notify)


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

    federation = Federation(plan, folder, transport, secure_sum, show)
    journal = federation.journal
    for damage in journal.damage:
        note(f"{damage}; going back to the checkpoint before it")
    if transport.place == "local" and (idle := unused_gpu(plan.scenario.resources)):
        note(idle)
    if journal.entries:
        note(f"resuming after {len(journal.entries)} of {len(federation.stages)} stages")
    summary = summary | {"backend": transport.backend}
    try:
        with within(plan.scenario.resources):
            if plan.holdings and share_first_step(federation):
                note("step 0 is shared with another run")
            while len(journal.entries) < len(federation.stages):
                if federation.advance().kind == "close":
                    results.write_tables(plan, folder, journal.entries)
        scores = results.write_tables(plan, folder, journal.entries)
        with within(plan.scenario.resources):
            _write_models(plan, folder, federation.server, load_arrays(journal.model_file))
        folder.write_summary(
            summary | results.outcome(plan, journal.entries, scores) | {"status": "complete"}
        )
    except WorkerLostError:
        raise
    except Exception:
        folder.mark_failed()
        with suppress(RunError):
            results.write_tables(plan, folder, [*journal.entries, federation.entry])
        raise
    _remove(folder, "journal", "sites/*/previous", "sites/*/own")


def _remove(folder: RunFolder, *patterns: str) -> None:
    for pattern in patterns:
        for path in list(folder.private.glob(pattern)):
            shutil.rmtree(path)


def _write_models(plan: Plan, folder: RunFolder, server: ExtendedServer, model: Arrays) -> None:
    """Real sites keep their own models in their own folders."""
    at_sites = plan.holdings and server.strategy.personal(plan.scenario)
    if not (at_sites or server.strategy.defines("personalise")):
        save_arrays(folder.model, server.final(model), private=False)
        return
    for site in plan.sites:
        own = own_model(plan, folder, site, plan.steps[-1], server.final(model, site))
        save_arrays(folder.own_model(site), own, private=False)
