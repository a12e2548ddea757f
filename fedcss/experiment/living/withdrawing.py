"""`fedcss withdraw`: make the run that would have been, had one site never taken part."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from fedcss.core.errors import InputError, RunError
from fedcss.engine.events import Note, Notify
from fedcss.engine.plan import Plan, masks_statistics, strategy_of
from fedcss.experiment.finished.reporting import rebuild_reports
from fedcss.experiment.finished.stored import StoredRun
from fedcss.experiment.living import stored_sums
from fedcss.experiment.living.agreement import have_the_same_images, step_differences
from fedcss.experiment.living.original import Original
from fedcss.experiment.living.remaining import remaining_plan
from fedcss.experiment.living.seeding import Inheritance, check_apart, is_half_copied, seed
from fedcss.experiment.planning.plans import Planner
from fedcss.experiment.running.batch import Backend, run_jobs
from fedcss.experiment.running.folders import keeps_split, matched
from fedcss.experiment.running.stored_split import is_split_alike
from fedcss.method.statistics.base import FrozenMethod
from fedcss.scenario.timeline import Step
from fedcss.store.run_folder import UNSCORED, RunFolder


@dataclass(frozen=True)
class Cost:
    """What a withdrawal has to train again."""

    text: str
    """It says, in a few sentences, which rounds are repeated, why, and at what price."""
    rounds: int
    """The number of rounds that are trained again."""
    spends_privacy: bool
    """Whether the other sites may be charged for those rounds under differential privacy."""


@dataclass(frozen=True)
class Withdrawal:
    """A withdrawal that has been worked out, of which nothing is written yet."""

    inheritance: Inheritance
    from_sums: bool
    """The model is made from the other sites' stored uploads."""
    reasons: tuple[str, ...] = ()
    """Sentences on why the stored sums do not serve, or why earlier steps are repeated too."""
    unreadable: str = ""
    """Why the other sites' images cannot be used, if they cannot."""

    @property
    def cost(self) -> Cost:
        plan = self.inheritance.plan
        first, last = len(self.inheritance.steps), plan.steps[-1].index
        if not (rounds := _rounds(plan, plan.steps[first:])):
            return Cost("Nothing is trained again.", 0, False)
        steps = f"step {last}" if first == last else f"steps {first} to {last}"
        sentences = [
            f"Without {self.inheritance.withdrawn}, {steps} must be trained again: "
            f"{rounds} round{'s' * (rounds > 1)}.",
            *self._time(rounds),
            *self.reasons,
            *self._privacy(),
        ]
        return Cost(" ".join(sentences), rounds, bool(plan.scenario.privacy.dp))

    def _time(self, rounds: int) -> Iterator[str]:
        """Go by the rounds that the original has trained itself."""
        original = self.inheritance.original
        inherited = original.summary.get("origins", [{"steps": 0}])[-1]["steps"]
        if timed := _rounds(original.plan, original.plan.steps[inherited:]):
            seconds = math.ceil(original.summary["seconds"]["total"] * rounds / timed)
            span = f"{seconds} s" if seconds < 120 else f"{seconds / 60:.0f} min"
            yield f"At the original's pace, that takes about {span}."

    def _privacy(self) -> Iterator[str]:
        if masks_statistics(self.inheritance.plan.scenario):
            yield "Whoever sees both runs' models can work out the withdrawn site's own sums."
        if dp := self.inheritance.plan.scenario.privacy.dp:
            spent = max(self.inheritance.origins[-1]["epsilon"].values(), default=0)
            yield (
                f"The other sites have spent an epsilon of up to {spent:.3g}. That stays spent, "
                "and each upload that is not the very same as before is charged on top."
            )
            if dp.budget:
                yield f"A site sends nothing that would take it past its budget of {dp.budget:g}."


def prepare(run: RunFolder, site: str, folder: RunFolder, *, trust: bool) -> Withdrawal | None:
    """Work out a withdrawal, or return None if the folder already holds it, finished or not."""
    check_apart(run.path, folder, "use another --out")
    begun = not (folder.is_unused() or is_half_copied(folder))
    if begun:
        summary = folder.read_summary() or {}
        if summary.get("origins", [{}])[-1].get("site") != site or summary["status"] == UNSCORED:
            raise InputError(f"--out {folder.path}: exists and is not an empty folder")
        if not run.path.exists():
            return None
    stored = StoredRun.open(run.path, trust=trust)
    original = Original.open(stored.folder, stored.summary, stored.scenario)
    original.check_plugin_files(stored.scenario)
    withdrawal = _withdrawal(stored, original, site, folder.path.resolve().name)
    if not begun:
        return withdrawal
    matched(withdrawal.inheritance.plan, folder)
    return None


def carry_out(
    withdrawal: Withdrawal | None,
    folder: RunFolder,
    backend: Backend,
    notify: Notify,
    *,
    trust: bool,
) -> None:
    """Fill the folder, unless that is done, and run what remains in it."""
    if withdrawal:
        inheritance = withdrawal.inheritance
        models = stored_sums.models(inheritance) if withdrawal.from_sums else None
        seed(inheritance, folder, models, scored=not withdrawal.unreadable)
        plan = inheritance.plan
        if withdrawal.unreadable:
            text = f"has its model but no scores, which need the images; {withdrawal.unreadable}"
            notify(Note(plan.scenario.name, text))
            return
    else:
        plan = StoredRun(folder, folder.read_summary() or {}, trust).plan()
    ((_, outcome),) = run_jobs([matched(plan, folder)], backend, None, notify)
    if outcome.bad_input:
        raise InputError(*outcome.problems)
    if outcome.problems:
        raise RunError("\n".join(outcome.problems))
    rebuild_reports(folder.path, (), pictures=False, tensorboard=False)


def _withdrawal(run: StoredRun, original: Original, site: str, name: str) -> Withdrawal:
    plan, steps = remaining_plan(run, original.plan, site, name)
    plan, kept_split, unreadable = _with_data(original, plan)
    whole = Inheritance(original, plan, steps, site, kept_split)
    reasons = []
    if isinstance(strategy_of(plan.scenario), FrozenMethod):
        if not (obstacle := stored_sums.obstacle(whole)):
            return Withdrawal(whole, True, unreadable=unreadable)
        reasons.append(f"The stored sums do not serve, as {obstacle}.")
    if unreadable:
        cause = f"the other sites must train again, which needs their images; {unreadable}"
        raise InputError(f"{original.folder.path}: {cause}", *reasons)
    count = _alike_steps(original.plan, plan)
    if lacking := original.lacks(count, plan):
        reasons.append(f"It cannot begin at step {count}, as {lacking}.")
    while original.lacks(count, plan):
        count -= 1
    first_steps = {step: step for step in range(count)}
    return Withdrawal(replace(whole, steps=first_steps), False, tuple(reasons))


def _with_data(original: Original, stored: Plan) -> tuple[Plan, bool, str]:
    """Find the images again. Say if the split is a kept one, and why the images cannot be read."""
    try:
        today = Planner("cluster").plan_of(stored.scenario, "")
    except InputError as error:
        if strategy_of(stored.scenario).pooled:
            return stored, False, error.problems[0]
        today = None  # The withdrawn site's files may be gone, and the others' still be there.
    if today and strategy_of(stored.scenario).pooled:
        return today, False, ""
    if not stored.client_data:
        return stored, False, "the run was deployed, so they are on the sites' own machines"
    try:
        plan = original.with_todays_files(stored, today or stored)
    except InputError as error:
        return stored, True, error.problems[0]
    if not today or not is_split_alike(plan, today):
        return plan, True, ""
    if keeps_split(original.summary) and plan.client_data != today.client_data:
        return plan, True, ""
    return today, False, ""


def _alike_steps(old: Plan, new: Plan) -> int:
    def is_alike(step: Step) -> bool:
        same_images = have_the_same_images(old, new, step.index, step.index)
        return same_images and not any(step_differences(old, new, step))

    return len(list(takewhile(is_alike, old.steps[: len(new.steps)])))


def _rounds(plan: Plan, steps: tuple[Step, ...]) -> int:
    return sum(strategy_of(plan.scenario).rounds(plan.scenario, step) for step in steps)
