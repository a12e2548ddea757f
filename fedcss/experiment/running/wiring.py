"""The two ends of a run: what the server's process does with a job, and a worker with a request."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from fedcss.core.errors import InputError, RunError
from fedcss.data.combined import combine
from fedcss.data.source import source_of
from fedcss.engine.events import Notify, Outcome
from fedcss.engine.messages import Reply, Request, Transport, WorkerLostError
from fedcss.engine.plan import Plan
from fedcss.engine.run import begin_run, finish_run
from fedcss.engine.site import SiteHost
from fedcss.experiment.running.client_config import (
    CONFIG_FILE,
    read_client_config,
    write_client_configs,
)
from fedcss.experiment.running.folders import Job, matched
from fedcss.experiment.running.identity import identity_of
from fedcss.experiment.running.stored_code import store_code
from fedcss.experiment.running.stored_split import Contents, contents_of, write_contents
from fedcss.experiment.running.trust import vouch_for
from fedcss.runtime import secagg
from fedcss.scenario.document import as_yaml
from fedcss.scenario.schema import Scenario
from fedcss.store.files import explain, write_text
from fedcss.store.run_folder import RunFolder


def execute(job: Job, transport: Transport, notify: Notify) -> None:
    """Run a job and announce its outcome. Only a lost worker is left to the caller."""
    try:
        with job.folder.locked():
            # Another command may have worked in the folder since the job was made.
            if not (job := matched(job.plan, job.folder)).complete:
                summary = claim(job.plan, job.folder, identity_of(job.plan), contents_of(job.plan))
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
    config = request.folder / CONFIG_FILE
    return _host(config, config.stat().st_mtime_ns).answer(request)


def claim(
    plan: Plan,
    folder: RunFolder,
    identity: dict[str, str],
    contents: Contents | None,
    origins: Sequence[dict[str, Any]] = (),
) -> dict[str, Any]:
    """Write the files that say which run a folder holds, and return its summary so far."""
    summary = begin_run(plan, folder, identity, origins)
    _write_scenario(plan.scenario, folder)
    write_client_configs(plan, folder)
    if contents:
        write_contents(contents, folder)
    return summary


def _write_scenario(scenario: Scenario, folder: RunFolder) -> None:
    """Store the resolved scenario. It names the run's own copies of the plug-ins."""
    document = store_code(scenario, scenario.model_dump(mode="json"), folder, libraries=True)
    vouch_for(folder, scenario)
    write_text(folder.scenario, as_yaml(document), private=False)


@lru_cache(maxsize=128)
def _host(path: Path, _modified: int) -> SiteHost:
    config = read_client_config(path)
    settings, own = config.validated()
    source = combine(source_of(settings), own)
    return SiteHost(settings, config.steps, config.holdings, source, secagg)
