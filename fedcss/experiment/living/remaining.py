"""The scenario and the plan that remain of a run once a site is taken out of it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fedcss.core.errors import InputError
from fedcss.data.partition import ClientData
from fedcss.engine.plan import Plan, strategy_of
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.planning import lookup
from fedcss.experiment.planning.conflicts import conflicts
from fedcss.experiment.planning.drafts import Draft
from fedcss.experiment.planning.plans import make_plan, stored_sites
from fedcss.experiment.planning.validation import validate
from fedcss.experiment.running.stored_split import images_in
from fedcss.experiment.running.trust import if_trusted
from fedcss.scenario.document import read_document
from fedcss.scenario.options import unknown
from fedcss.scenario.schema import Site, with_site_data_completed


def remaining_plan(run: StoredRun, old: Plan, site: str, name: str) -> tuple[Plan, dict[int, int]]:
    """Plan the run without a site, and give each step that remains its new number.

    The other sites keep their images, and no data are read. A step at which nothing arrives any
    more is left out.
    """
    scenario, classes = run.scenario, run.summary["classes"]
    members = dict(stored_sites(scenario, classes))
    if site not in (known := [*members, *scenario.external_sites]):
        raise InputError(f"--site: {unknown('site', site, known)}")
    if strategy_of(scenario).pooled and any(one.share for one in members.values()):
        raise InputError(
            f"{run.folder.path}: has pooled the sites' shares, and does not record whose each "
            "image was; give the sites a `select` or data of their own, and run it again"
        )
    members.pop(site, None)
    if not members:
        raise InputError(f"--site: {site} is the only site that trains, so nothing would remain")
    busy = sorted({arrival.step for one in members.values() for arrival in one.arrivals})
    steps = {was: now for now, was in enumerate(busy)}
    document = _document(run, site, members, steps) | {"name": name}
    context = lookup.context(run.folder.path, load=if_trusted(run.folder, trust=run.trust))
    without, problems = validate(Draft(name, with_site_data_completed(document), context))
    if without and not problems:
        plan = make_plan(without, stored_sites(without, classes), {})
        problems = list(conflicts(plan, "cluster"))
    if problems:
        causes = (f"{'.'.join(map(str, where))}: {cause}" for where, cause in problems)
        raise InputError(*(f"{run.folder.path}: without {site}, {cause}" for cause in causes))
    plan = replace(
        plan,
        client_data={n: _renumbered(one, steps) for n, one in old.client_data.items() if n != site},
        scored_only={n: held for n, held in old.scored_only.items() if n != site},
        public=old.public,
        grouped=old.grouped,
    )
    return replace(plan, catalogue=tuple(images_in(plan))), steps


def _document(
    run: StoredRun, site: str, members: Mapping[str, Site], steps: Mapping[int, int]
) -> dict[str, Any]:
    """Edit the stored scenario. Its sites are listed one by one, with the arrivals they had."""
    scenario, document = run.scenario, with_site_data_completed(read_document(run.folder.scenario))
    written = document["sites"] if scenario.named_sites else {}
    sites = {name: keys for name, keys in written.items() if name != site}

    def moved(step: int | None) -> int | None:
        return None if step is None else sum(was < step for was in steps)

    for name, one in members.items():
        arrivals = [a.model_dump(mode="json") | {"step": steps[a.step]} for a in one.arrivals]
        timeline = {"arrivals": arrivals, "joins": moved(one.joins), "leaves": moved(one.leaves)}
        sites[name] = (written.get(name) or {"share": one.share}) | timeline
    if all(keys.get("data") for keys in sites.values()):  # The shared keys may be that site's.
        document["data"] = {key: document["data"][key] for key in ("image_size", "split")}
    classes = {name for one in members.values() for a in one.arrivals for name in a.classes}
    gone = set(run.summary["classes"][scenario.task == "segmentation" :]) - classes
    groups = {
        g: [c for c in some if c not in gone] for g, some in scenario.evaluation.groups.items()
    }
    evaluation = document.get("evaluation", {}) | {"groups": {g: c for g, c in groups.items() if c}}
    return document | {"sites": sites, "order_seed": None, "evaluation": evaluation}


def _renumbered(held: ClientData, steps: Mapping[int, int]) -> ClientData:
    deliveries = (replace(one, step=steps.get(one.step, 0)) for one in held.deliveries)
    return replace(held, deliveries=tuple(deliveries))
