"""One run in its folder, from the first stage that is missing to the final files."""

import shutil
from contextlib import suppress
from typing import Any

from fedcss.core.errors import RunError
from fedcss.engine import results
from fedcss.engine.events import Note, Notify, Progress
from fedcss.engine.first_step import share_first_step
from fedcss.engine.loop import Federation
from fedcss.engine.messages import Transport, WorkerLostError
from fedcss.engine.plan import Plan
from fedcss.learning.device import within
from fedcss.store.files import atomic, write_text
from fedcss.store.run_folder import RunFolder


def begin_run(plan: Plan, folder: RunFolder) -> dict[str, Any]:
    """Claim a folder for a plan, and return its summary so far."""
    scenario = plan.scenario
    withheld = [{"step": s, "site": at, "class": c} for s, at, c in plan.withheld()]
    with within(scenario.resources):
        summary = {
            "status": "incomplete",
            "name": scenario.name,
            "task": scenario.task,
            "strategy": scenario.strategy.name,
            "classes": plan.steps[-1].classes,
            "withheld": withheld if plan.holdings else None,  # A real server cannot know.
            "data_digest": plan.data_digest,
            **results.environment(),
        }
    folder.write_summary(summary)
    write_text(folder.scenario, scenario.to_yaml(), private=False)
    return summary


def finish_run(
    plan: Plan, folder: RunFolder, summary: dict[str, Any], transport: Transport, notify: Notify
) -> None:
    """Run what remains. If that fails, the folder says so and keeps every finished stage."""
    name = plan.scenario.name

    def note(text: str) -> None:
        notify(Note(name, text))

    def show(activity: str) -> None:
        notify(Progress(name, len(journal.entries), len(federation.stages), activity))

    federation = Federation(plan, folder, transport, show)
    journal = federation.journal
    for damage in journal.damage:
        note(f"{damage}; going back to the checkpoint before it")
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
        results.write_tables(plan, folder, journal.entries)
        with atomic(folder.model, private=False) as partial:
            shutil.copyfile(journal.model_file, partial)
        folder.write_summary(
            summary | results.outcome(plan, journal.entries) | {"status": "complete"}
        )
    except WorkerLostError:
        raise
    except Exception:
        folder.mark_failed()
        with suppress(RunError):
            results.write_tables(plan, folder, [*journal.entries, federation.entry])
        raise
    for spent in (journal.folder, *folder.private.glob("sites/*/previous")):
        shutil.rmtree(spent)
