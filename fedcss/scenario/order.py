"""`order_seed` for named sites: every site keeps its classes, and the classes trade their steps."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from fedcss.core.seeds import derive_seed
from fedcss.scenario.schema import Arrival, Site


def shuffled(sites: Mapping[str, Site], seed: int) -> dict[str, Site]:
    """Draw the step at which each class first arrives. Every step keeps its number of new classes.

    An arrival that repeats a class stays at its step, unless the class now comes later. No arrival
    moves to before its site `joins` or to after it `leaves`, and no step is left empty.
    """
    from scipy.optimize import linear_sum_assignment

    written: dict[str, list[tuple[Site, int]]] = defaultdict(list)
    for site in sites.values():
        for arrival in site.arrivals:
            for name in arrival.classes:
                written[name].append((site, arrival.step))
    firsts = {name: min(step for _, step in written[name]) for name in sorted(written)}
    slots = sorted(firsts.values())

    def moved(name: str, site: Site, step: int, first: int) -> int:
        wanted = max(first if step == firsts[name] else max(step, first), site.joins or 0)
        return min(wanted, site.leaves - 1) if site.leaves else wanted

    def fits(name: str, first: int) -> bool:
        moves = [(step, moved(name, site, step, first)) for site, step in written[name]]
        keeps_steps = all(old == new or old in slots for old, new in moves)
        return keeps_steps and min(new for _, new in moves) == first

    # The cheapest matching under random costs is a random one among those that fit.
    costs = np.random.default_rng(derive_seed(seed, "order")).random((len(slots), len(slots)))
    possible = [{step for step in set(slots) if fits(name, step)} for name in firsts]
    costs[np.array([[slot not in steps for slot in slots] for steps in possible])] = np.inf
    drawn = {
        name: slots[at] for name, at in zip(firsts, linear_sum_assignment(costs)[1], strict=True)
    }

    def arrivals(site: Site) -> tuple[Arrival, ...]:
        merged: list[Arrival] = []
        for one in site.arrivals:
            for name in one.classes:
                step = moved(name, site, one.step, drawn[name])
                _add(merged, one.model_copy(update={"step": step, "classes": (name,)}))
        return tuple(sorted(merged, key=lambda one: one.step))

    return {name: s.model_copy(update={"arrivals": arrivals(s)}) for name, s in sites.items()}


def _add(arrivals: list[Arrival], new: Arrival) -> None:
    """Append an arrival, or join it with one that differs only in its classes."""
    for at, one in enumerate(arrivals):
        if (one.step, one.retain, one.select) == (new.step, new.retain, new.select):
            classes = tuple(dict.fromkeys((*one.classes, *new.classes)))
            arrivals[at] = one.model_copy(update={"classes": classes})
            return
    arrivals.append(new)
