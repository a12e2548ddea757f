"""The two ends of a run: what the server's process does with a job, and a worker with a request."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter

from fedcss.core.errors import InputError, RunError
from fedcss.data.partition import Holdings
from fedcss.data.source import Source, combine, source_of
from fedcss.engine.events import Notify, Outcome
from fedcss.engine.messages import Reply, Request, Transport, WorkerLostError
from fedcss.engine.run import begin_run, finish_run
from fedcss.engine.site import SiteHost
from fedcss.experiment.planning.lookup import context
from fedcss.experiment.running.folders import Job
from fedcss.runtime import secagg
from fedcss.scenario.settings import AnyData, Settings
from fedcss.scenario.timeline import Step
from fedcss.store.files import explain, write_text

BRIEF = "brief.json"


@dataclass(frozen=True)
class Brief:
    """All that a site is told. It names no other site's images."""

    settings: dict[str, Any]
    steps: tuple[Step, ...]
    holdings: Holdings
    own_data: dict[str, dict[str, Any]]
    """The keys of each source of its images, apart from the scenario's."""


_BRIEF = TypeAdapter(Brief)


def execute(job: Job, transport: Transport, notify: Notify) -> None:
    """Run a job and announce its outcome. Only a lost worker is left to the caller."""
    try:
        with job.folder.locked():
            if not job.is_complete():
                summary = begin_run(job.plan, job.folder)
                _write_briefs(job)
                finish_run(job.plan, job.folder, summary, transport, secagg, notify)
    except InputError as error:
        notify(Outcome(job.name, error.problems, bad_input=True))
    except RunError as error:
        notify(Outcome(job.name, (str(error),)))
    except WorkerLostError:
        raise
    except Exception as error:
        notify(Outcome(job.name, (explain(error, job.folder.private / "error.log"),)))
    else:
        notify(Outcome(job.name))


def answer(request: Request) -> Reply:
    brief = request.folder / BRIEF
    return _host(brief, brief.stat().st_mtime_ns).answer(request)


def _write_briefs(job: Job) -> None:
    plan = job.plan
    settings = plan.scenario.model_dump(mode="json", include=set(Settings.model_fields))
    for seat, (site, holdings) in enumerate(plan.holdings.items()):
        origins = {site} | {item.origin for items in holdings.items.values() for item in items}
        own = {
            name: data.model_dump(mode="json")
            for name, data in plan.scenario.own_data.items()
            if name in origins
        }
        text = _BRIEF.dump_json(Brief(settings, plan.steps, holdings, own)).decode()
        write_text(job.folder.site(seat, site) / BRIEF, text)


@lru_cache(maxsize=128)
def _host(path: Path, _modified: int) -> SiteHost:
    brief = _BRIEF.validate_json(path.read_bytes())
    settings = Settings.model_validate(brief.settings, context=context())
    own = TypeAdapter(dict[str, AnyData]).validate_python(brief.own_data, context=context())
    source = combine(source_of(settings), cast(dict[str, Source], own))
    return SiteHost(settings, brief.steps, brief.holdings, source, secagg)
