"""Run a batch of plans: skip what is complete, resume the rest, and outlast a lost worker."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal

from fedcss.core.errors import InputError
from fedcss.engine.events import Event, Note, Notify, Outcome, Progress
from fedcss.engine.messages import WorkerLostError
from fedcss.engine.plan import Plan
from fedcss.experiment.running.folders import Job, make_job
from fedcss.experiment.running.on_ray import RayBatch
from fedcss.experiment.running.trust import vouch_for
from fedcss.runtime.isolation import ProcessDiedError, isolated
from fedcss.runtime.offline import offline_environment
from fedcss.runtime.serial import SerialTransport

Backend = Literal["ray", "serial"]

ATTEMPTS = 3
"""How often Ray is started without any run getting further, before the runs in hand fail."""


def run_batch(
    plans: Sequence[Plan], out: Path, backend: Backend, address: str | None, notify: Notify
) -> list[tuple[Job, Outcome]]:
    """Every folder is checked before any run starts. One failed run does not stop the others."""
    check_backend(backend, address)
    jobs = _jobs(plans, out, local=not address)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}") from None
    return run_jobs(jobs, backend, address, notify)


def check_backend(backend: Backend, address: str | None) -> None:
    if backend not in ("ray", "serial") or (address and backend != "ray"):
        raise InputError("the backend is ray or serial, and only ray takes an address")


def run_jobs(
    jobs: Sequence[Job], backend: Backend, address: str | None, notify: Notify
) -> list[tuple[Job, Outcome]]:
    """Bring each job to its end, and return it with its outcome."""
    outcomes: dict[str, Outcome] = {}

    def record(event: Event) -> None:
        if isinstance(event, Outcome):
            outcomes[event.run] = event
        notify(event)

    alike = defaultdict(list)
    for job in jobs:
        for text in job.notes:
            record(Note(job.name, text))
        if not job.complete:
            alike[job.plan.scenario.resources].append(job)
            continue
        vouch_for(job.folder, job.plan.scenario)
        record(Note(job.name, "already complete"))
        record(Outcome(job.name))
    for group in alike.values():
        if backend == "ray":
            _run_on_ray(group, address, record)
        else:
            _run_serially(group, record)
    return [(job, outcomes[job.name]) for job in jobs]


def _jobs(plans: Sequence[Plan], out: Path, *, local: bool) -> list[Job]:
    jobs, problems = [], list[str]()
    for plan in plans:
        try:
            jobs.append(make_job(plan, out, local=local))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return jobs


def _run_serially(jobs: Sequence[Job], notify: Notify) -> None:
    from fedcss.experiment.running.wiring import answer, execute

    for job in jobs:
        execute(job, SerialTransport(answer), notify)


def _run_on_ray(jobs: Sequence[Job], address: str | None, notify: Notify) -> None:
    """Flower never replaces a dead worker, so a new simulation takes over from the checkpoints."""
    left = {job.name: job for job in jobs}
    reached: dict[str, int] = {}
    attempts = 0
    while left:
        attempts += 1
        batch = RayBatch(list(left.values()), address)
        try:
            with closing(isolated(batch, partial(offline_environment, address=address))) as events:
                while left:
                    if isinstance(event := next(events), WorkerLostError):
                        raise event
                    if isinstance(event, Progress) and event.done > reached.get(event.run, -1):
                        reached[event.run], attempts = event.done, 1
                    if isinstance(event, Outcome):
                        del left[event.run]
                    notify(event)
        except (WorkerLostError, ProcessDiedError) as error:
            in_hand = [name for name in left if name in reached] or list(left)
            for name in in_hand:
                if attempts < ATTEMPTS:
                    notify(Note(name, "a worker was lost; starting again from the last checkpoint"))
                    continue
                cause = f"gave up after losing a worker {ATTEMPTS} times at the same point: {error}"
                left.pop(name).folder.mark_failed()
                notify(Outcome(name, (cause,)))
            attempts %= ATTEMPTS
