"""The two apps on a real SuperLink: the server has no data, and each site only its own."""

import json
import logging
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedcss.core.errors import InputError, RunError
from fedcss.core.seeds import digest
from fedcss.data.partition import ClientData
from fedcss.engine.events import Event, Outcome
from fedcss.engine.messages import Reply, Request, Transport
from fedcss.engine.plan import Plan, source_for
from fedcss.engine.site import SiteHost
from fedcss.experiment.planning.data_catalog import DataCatalog
from fedcss.experiment.planning.plans import plan_runs
from fedcss.experiment.running.folders import make_job
from fedcss.experiment.running.wiring import execute
from fedcss.runtime import flower, secagg
from fedcss.store.files import file_name, write_json, write_text

log = logging.getLogger("flwr")


def apps(scenario: Path) -> tuple[object, object]:
    """The ServerApp and the ClientApp of a scenario file."""
    (plan,) = plan_runs([scenario], {}, where="deployed")
    server = flower.server_app(
        lambda grid: flower.InlineTransport(grid, list(plan.sites)), partial(_serve, plan)
    )
    return server, flower.client_app(lambda node: partial(_answer, plan, node))


def _serve(plan: Plan, transport: Transport, config: flower.Config) -> None:
    def notify(event: Event) -> None:
        log.info(event)
        if isinstance(event, Outcome) and event.problems:
            raise RunError("; ".join(event.problems))

    execute(make_job(plan, Path(config["out"]), local=False), transport, notify)


def _answer(plan: Plan, node: flower.Config, request: Request) -> Reply:
    """The cause of a failure may name a patient's file, so it stays in the site's own log."""
    try:
        folder = _run_folder(plan, Path(node["folder"]), request)
        own = replace(request, site=str(node["site"]), folder=folder)
        if (request.action, request.round) == ("train", 0):
            # What a broken-off attempt at this step has prepared may be of other data.
            shutil.rmtree(folder / "scratch" / str(request.step), ignore_errors=True)
        host = _host(plan, own.site, node.get("root"))
        _keep_parts_apart(host.client_data, folder / "parts.json", anew=_begins_run(plan, own))
        reply = host.answer(own)
    except (InputError, RunError, KeyError, ValueError) as error:
        reply = Reply(problems=(f"check --node-config and the data: {error!r}",))
    if not reply.problems:
        return reply
    log.error("\n".join(reply.problems))
    return Reply(problems=("the cause is in the log of its SuperNode",))


def _begins_run(plan: Plan, request: Request) -> bool:
    """Say whether the site can have trained on nothing yet."""
    first = (request.action, request.round) == ("train", 0)
    return request.step == 0 and (first or not plan.sites[request.site].present(0))


def _keep_parts_apart(held: ClientData, record: Path, *, anew: bool) -> None:
    """Refuse a change of the site's data that has moved a group into or out of training.

    The server cannot see such a change, and would go on to score images that were trained on.
    """
    parts = {item.group: part for part, items in held.items.items() for item in items}
    earlier = {} if anew or not record.is_file() else json.loads(record.read_bytes())
    if moved := [group for group, part in parts.items() if earlier.get(group, part) != part]:
        raise InputError(
            f"the data have changed during the run, and the split with them ({len(moved)} groups, "
            f"such as {moved[0]}); restore the data, or give each image its part in a column split"
        )
    write_json(record, earlier | parts)


def _run_folder(plan: Plan, parent: Path, request: Request) -> Path:
    """Where a site keeps the state of one scenario. An empty file in it says which scenario.

    A folder of fedcss 0.2 has no such file. A run that is already under way takes it over.
    """
    name = file_name(plan.scenario.name)
    identity = digest(plan.scenario.model_dump(mode="json", exclude_defaults=True))
    folders = sorted(parent.glob(f"{name}-{'[0-9a-f]' * 8}"))
    if marked := [one for one in folders if (one / f"scenario-{identity}").exists()]:
        return marked[0]
    under_way = request.step > 0 or request.round > 0
    unmarked = [one for one in folders if under_way and not any(one.glob("scenario-*"))]
    if len(unmarked) > 1:
        names = " and ".join(one.name for one in unmarked)
        raise InputError(f"{parent}: {names} may both belong to this run; rename the wrong one")
    folder = unmarked[0] if unmarked else parent / f"{name}-{identity[:8]}"
    write_text(folder / f"scenario-{identity}", "")
    return folder


def _host(plan: Plan, name: str, root: str | None) -> SiteHost:
    """With a `root` of its own, a site holds all that is there. Without, its simulated share."""
    scenario, sites = plan.scenario.at_site(name), dict(plan.sites)
    if root or sites[name].data:
        data = sites[name].data or scenario.data
        data = type(data).model_validate(data.model_dump() | ({"root": root} if root else {}))
        scenario = scenario.model_copy(update={"data": data})
        whole: dict[str, object] = {"select": {}, "share": None} if root else {}
        sites = {name: sites[name].model_copy(update={"data": None, **whole})}
    sites = {site: one for site, one in sites.items() if not one.data}
    client_data = DataCatalog().allot(scenario, sites, plan.steps).client_data
    return SiteHost(
        scenario, plan.steps, client_data[name], source_for(scenario), secagg, deployed=True
    )
