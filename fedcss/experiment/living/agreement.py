"""Whether two plans begin alike, so that one can take over the other's first steps."""

from collections.abc import Iterator

from fedcss.data.view import training_view
from fedcss.engine.plan import Plan, privacy_terms, strategy_of
from fedcss.scenario.timeline import Step


def step_differences(old: Plan, new: Plan, step: Step) -> Iterator[str]:
    """Name the key and the cause of all that one step would be trained otherwise for.

    This covers the timeline and the sites' settings. `have_the_same_images` covers the split.
    """
    at = step.index
    was, now = ([name for name, site in p.sites.items() if site.present(at)] for p in (old, new))
    if joining := [name for name in now if name not in was]:
        yield f"sites.{joining[0]}: takes part in step {at}; let it join after the finished steps"
    elif missing := [name for name in was if name not in now]:
        yield (
            f"sites.{missing[0]}: took part in step {at}; keep it, with `leaves` if it is to "
            "stop, or take it out first with `fedcss withdraw`"
        )
    elif was != now:
        yield f"sites: uploads are combined in the sites' order, so keep it: {', '.join(was)}"
    else:
        for name in was:
            yield from _site_differences(old, new, name, step)
        if new.steps[at] != step and all(
            _arrivals(old, n, at) == _arrivals(new, n, at) for n in was
        ):
            yield f"sites: the classes of step {at} were {', '.join(step.classes)}, in that order"


def have_the_same_images(old: Plan, new: Plan, was: int, now: int) -> bool:
    """Say whether the sites of both plans train on the same images and labels at a step of each."""

    def seen(plan: Plan, site: str, step: int) -> list[object]:
        view = training_view(plan.source, plan.client_data[site], step, retained=False)
        return [(e.item.id, e.item.group, e.item.classes, e.labelled) for e in view.examples]

    sites = new.client_data.keys() & old.client_data.keys()
    return all(seen(old, s, was) == seen(new, s, now) for s in sites)


def _site_differences(old: Plan, new: Plan, name: str, step: Step) -> Iterator[str]:
    at, key = step.index, f"sites.{name}"
    if _arrivals(old, name, at) != _arrivals(new, name, at):
        brought = ", ".join(c for one in _arrivals(old, name, at) for c in one) or "nothing"
        if new.scenario.order_seed is not None:
            yield "order_seed: now gives another order; list the classes as they arrived instead"
        else:
            yield f"{key}.arrivals: brought {brought} at step {at}; only add later arrivals"
    elif strategy_of(new.scenario).rereads and _retained(old, name, at) != _retained(new, name, at):
        yield f"retain: changes which of {name}'s earlier images it still had at step {at}"
    was, now = (plan.scenario.at_site(name) for plan in (old, new))
    if was.training.at(at) != now.training.at(at) and name in {
        *was.own_training,
        *now.own_training,
    }:
        yield f"{key}.training: differs at step {at}; change it only for a site that joins later"
    terms = privacy_terms(was, old.steps), privacy_terms(now, new.steps)
    if terms[0] and terms[1] and terms[0].noise_multiplier != terms[1].noise_multiplier:
        yield (
            "privacy.dp: gives the finished steps other noise than they had, as an epsilon is "
            "spread over all the steps; set epsilon to null and noise_multiplier to "
            f"{terms[0].noise_multiplier!r}, and privacy.dp.budget to the most that may be spent"
        )


def _arrivals(plan: Plan, site: str, step: int) -> list[tuple[str, ...]]:
    return [one.classes for one in plan.sites[site].arrivals if one.step == step]


def _retained(plan: Plan, site: str, step: int) -> list[bool]:
    deliveries = plan.client_data[site].deliveries if plan.client_data else ()
    return [one.retain for one in deliveries if one.step < step]
