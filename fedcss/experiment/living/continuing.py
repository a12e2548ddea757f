"""`fedcss run LONGER --from RUN`: start a longer run's folder where a finished run ended."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.data.partition import ClientData, places, without
from fedcss.engine.channel import BUDGET_SPENT
from fedcss.engine.events import Note, Notify
from fedcss.engine.plan import Plan, strategy_of
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.living.agreement import have_the_same_images, step_differences
from fedcss.experiment.living.carrying import carried, carrying_problems
from fedcss.experiment.living.original import Original
from fedcss.experiment.living.seeding import Inheritance, check_apart, is_half_copied, seed
from fedcss.experiment.planning.idle_keys import FROM_STEP_ONE
from fedcss.experiment.planning.plugins import code_digest_of
from fedcss.experiment.planning.provenance import is_within
from fedcss.experiment.running.folders import (
    comparable,
    differences,
    folder_of,
    stored_like,
    with_threads,
)
from fedcss.store.run_folder import RunFolder

JUDGED_BY_EFFECT = (
    *("name", "sites", "data", "retain", "labelling", "order_seed", "evaluation"),
    *("privacy.dp.epsilon", "privacy.dp.noise_multiplier", "privacy.dp.budget"),
)
"""The keys that may change, as long as the finished steps would have been trained alike."""
SERVING_LATER_KEYS = ("strategy.noise_std", "strategy.noise_mean", "privacy.dp.replay_rate")
"""These belong to a loss or to replay, which a run of one step cannot have."""
FIXED_DATA = ("image_size", "split")
ADVICE = "mend that, or run it from the start without --from"


def continue_from(source: Path, plans: Sequence[Plan], out: Path, notify: Notify) -> None:
    """Give each plan that has not begun a folder with the finished steps in it.

    `source` is a run, or a folder of runs among which each plan finds its own. Every plan is
    checked before any folder is made.
    """
    found, problems = [], list[str]()
    for plan in plans:
        folder = folder_of(plan, out)
        try:
            if RunFolder(source).read_summary():
                check_apart(source, folder, "give the longer run another name, or another --out")
            if folder.is_unused() or is_half_copied(folder):
                found.append((_inheritance(_original_of(plan, source), plan), folder))
            elif (summary := folder.read_summary()) and not summary.get("origins"):
                cause = "holds a run that was not continued from any; use another --out or name"
                raise InputError(f"{folder.path}: {cause}")
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*dict.fromkeys(problems))
    for inheritance, folder in found:
        seed(inheritance, folder)
        steps, original = len(inheritance.steps), inheritance.original.folder.path
        text = f"takes over {steps} finished step{'s' * (steps > 1)} from {original}"
        notify(Note(inheritance.plan.scenario.name, text))


def _original_of(plan: Plan, source: Path) -> Original:
    """Open the one run at or in `source` that has the plan's settings."""
    inside = sorted(path.parent for path in source.glob("*/summary.json"))
    if RunFolder(source).read_summary() or not inside:
        return _with_the_settings_of(plan, source)
    matching, problems = [], list[str]()
    for path in inside:
        try:
            original = _with_the_settings_of(plan, path)
        except InputError as error:
            problems += error.problems
        else:
            if len(original.plan.steps) <= len(plan.steps):
                matching.append(original)
    if len(matching) == 1:
        return matching[0]
    names = " and ".join(one.folder.path.name for one in matching)
    cause = f"could go on from {names}; name one" if matching else "can go on from no run there"
    examples = [] if matching else problems[:3]
    raise InputError(f"--from {source}: {plan.scenario.name} {cause}", *examples)


def _with_the_settings_of(plan: Plan, path: Path) -> Original:
    run = StoredRun.open(path)
    stored, ran = stored_like(plan.scenario, run.folder), run.folder.identity().get("code_digest")
    if ran and not (stored and code_digest_of(stored) == ran):
        cause = f"its plug-ins are not those that {path} ran, which are kept in its code/"
        raise InputError(f"{plan.scenario.name}: {cause}; {ADVICE}")
    if not stored:
        raise InputError(f"{run.folder.scenario}: missing or damaged")
    original = Original.open(run.folder, run.summary, stored)
    plan = with_threads(plan, stored.resources.cpus_per_site)
    free = list(JUDGED_BY_EFFECT)
    if len(original.plan.steps) == 1:
        free += [*FROM_STEP_ONE, *SERVING_LATER_KEYS]
        if stored.training.encoder_rate_factor != 0:
            free.append("training.views")
    was, now = comparable(stored), comparable(plan.scenario)
    changed = [k for k in differences(was, now) if not any(is_within(k, one) for one in free)]
    sources = [("data", stored.data, plan.scenario.data)] + [
        (f"sites.{name}.data", data, plan.scenario.own_data[name])
        for name, data in stored.own_data.items()
        if name in plan.scenario.own_data
    ]
    for where, *pair in sources:
        was, now = (one.model_dump(include=set(FIXED_DATA)) for one in pair)
        changed += differences(was, now, where)
    _refuse(original, plan, [f"{key}: differs from the finished run's" for key in changed])
    original.check_plugin_files(plan.scenario)
    return original


def _inheritance(original: Original, today: Plan) -> Inheritance:
    old = original.plan
    today = with_threads(today, old.scenario.resources.cpus_per_site)
    _refuse(original, today, list(_timeline_problems(original, today)))
    try:
        kept = original.with_todays_files(old, today)
    except InputError as error:
        _refuse(original, today, error.problems)
    if cause := original.lacks(len(old.steps), today):
        raise InputError(f"{original.folder.path}: cannot be continued, as {cause}")
    steps = {step.index: step.index for step in old.steps}
    same_public = [item.id for item in kept.public] == [item.id for item in today.public]
    if same_public and all(have_the_same_images(old, today, step, step) for step in steps):
        return Inheritance(original, today, steps)
    withdrawn = any(one["site"] for one in original.summary.get("origins", ()))
    joined = carried(kept, _without_shares(today) if withdrawn else today, len(steps))
    _refuse(original, today, list(carrying_problems(old, today, joined)))
    return Inheritance(original, joined, steps, kept_split=True)


def _without_shares(plan: Plan) -> Plan:
    """Deal nothing anew by `share`, since a withdrawn site's images are still in that pool."""
    sites = {**plan.sites, **plan.scenario.external_sites}

    def emptied(client_data: Mapping[str, ClientData]) -> dict[str, ClientData]:
        return {
            name: held if sites[name].share is None else without(held, places({name: held}).keys())
            for name, held in client_data.items()
        }

    return replace(
        plan, client_data=emptied(plan.client_data), scored_only=emptied(plan.scored_only)
    )


def _timeline_problems(original: Original, new: Plan) -> Iterator[str]:
    old, every = original.plan, new.scenario.evaluation.every
    if not old.client_data:
        yield "sites: the run was deployed, so what its sites have kept is on their own machines"
    elif strategy_of(new.scenario).pooled and (
        old.steps != new.steps or not have_the_same_images(old, new, 0, 0)
    ):
        yield "strategy.name: trains on all the images at once, so more of them change everything"
    elif len(new.steps) < len(old.steps):
        yield f"sites: has {len(new.steps)} steps, and the finished run has {len(old.steps)}"
    else:
        yield from next(filter(None, (list(step_differences(old, new, s)) for s in old.steps)), ())
    members = [[site for site in p.scored if site not in p.external] for p in (old, new)]
    if every and (every != old.scenario.evaluation.every or members[0] != members[1]):
        yield (
            "evaluation.every: would score rounds whose models are gone, at sites or in rounds "
            "that the finished run did not; set it to null"
        )
    was, now = old.scenario.privacy.dp, new.scenario.privacy.dp
    if was and now and was.budget != now.budget:
        absences = (a for record in original.records for e in record.entries for a in e.absences)
        spent = max(original.summary["privacy"]["epsilon"].values())
        if any(absence.reason == BUDGET_SPENT for absence in absences):
            yield f"privacy.dp.budget: has kept sites out of finished rounds; keep it {was.budget}"
        elif now.budget and now.budget < spent:
            yield f"privacy.dp.budget: a site has already spent an epsilon of {spent:.4g}"


def _refuse(original: Original, plan: Plan, problems: Sequence[str]) -> None:
    if problems:
        name, path = plan.scenario.name, original.folder.path
        raise InputError(
            *(f"{name}: {problem}" for problem in dict.fromkeys(problems)),
            f"{name}: would not have begun as {path} did; {ADVICE}",
        )
