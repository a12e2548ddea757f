"""The two apps on a real SuperLink: the server has no data, and each site only its own."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from fedcss.core.errors import InputError, RunError
from fedcss.core.seeds import digest
from fedcss.data.source import source_of
from fedcss.engine.events import Event, Outcome
from fedcss.engine.messages import Reply, Request, Transport
from fedcss.engine.plan import Plan
from fedcss.engine.site import SiteHost
from fedcss.experiment.planning.estate import Estate
from fedcss.experiment.planning.plans import plan_runs
from fedcss.experiment.running.folders import make_job
from fedcss.experiment.running.wiring import execute
from fedcss.runtime import flower, secagg
from fedcss.store.files import file_name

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
        run = f"{file_name(plan.scenario.name)}-{digest(plan.scenario)[:8]}"
        own = replace(request, site=str(node["site"]), folder=Path(node["folder"], run))
        reply = _host(plan, own.site, node.get("root")).answer(own)
    except (InputError, KeyError, ValueError) as error:
        reply = Reply(problems=(f"check --node-config and the data: {error!r}",))
    if not reply.problems:
        return reply
    log.error("\n".join(reply.problems))
    return Reply(problems=("the cause is in the log of its SuperNode",))


def _host(plan: Plan, name: str, root: str | None) -> SiteHost:
    """With a `root` of its own, a site holds all that is there. Without, its simulated share."""
    scenario, sites = plan.scenario, dict(plan.sites)
    if root or sites[name].data:
        data = sites[name].data or scenario.data
        data = type(data).model_validate(data.model_dump() | ({"root": root} if root else {}))
        scenario = scenario.model_copy(update={"data": data})
        whole: dict[str, object] = {"select": {}, "share": None} if root else {}
        sites = {name: sites[name].model_copy(update={"data": None, **whole})}
    sites = {site: one for site, one in sites.items() if not one.data}
    holdings = Estate().allot(scenario, sites, plan.steps).holdings
    return SiteHost(
        scenario, plan.steps, holdings[name], source_of(scenario), secagg, deployed=True
    )
