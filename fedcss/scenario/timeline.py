"""What happens when: the steps that the sites' arrivals add up to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fedcss.core.labels import ALL, BACKGROUND, IGNORE, NEW, OLD, SERVER, Task
from fedcss.scenario.options import Problem, unknown
from fedcss.scenario.schema import Site


@dataclass(frozen=True)
class Step:
    """One step of a run: its `index` from 0, and its `old`, `new` and all its `classes`."""

    index: int
    old: tuple[str, ...]
    """The classes of the previous model, in order of arrival."""
    new: tuple[str, ...]
    """The classes that arrive for the first time; at step 0 of segmentation, background too."""

    @property
    def classes(self) -> tuple[str, ...]:
        return self.old + self.new


def build_steps(sites: Mapping[str, Site], task: Task) -> tuple[Step, ...]:
    """Grow the label space arrival by arrival, in site order within a step."""
    arrivals = [arrival for site in sites.values() for arrival in site.arrivals]
    steps: list[Step] = []
    seen: tuple[str, ...] = ()
    for index in range(max(arrival.step for arrival in arrivals) + 1):
        names = [BACKGROUND] if task == "segmentation" else []
        names += [name for arrival in arrivals if arrival.step == index for name in arrival.classes]
        steps.append(Step(index, seen, tuple(n for n in dict.fromkeys(names) if n not in seen)))
        seen = steps[-1].classes
    return tuple(steps)


def timeline_problems(
    sites: Mapping[str, Site], task: Task, known: Sequence[str] | None
) -> Iterator[Problem]:
    """All that is wrong with the sites and their arrivals; `known` holds the data's classes."""
    for name, site in sites.items():
        for where, cause in _site_problems(name, site, known):
            yield ("sites", name, *where), cause
    if sites and all(site.external for site in sites.values()):
        yield ("sites",), "every site is external, so none would train"
    arrivals = [one for site in sites.values() if not site.external for one in site.arrivals]
    steps = {arrival.step for arrival in arrivals}
    if gaps := sorted(set(range(max(steps, default=0))) - steps):
        yield ("sites",), f"nothing arrives at step {gaps[0]}; number the steps 0, 1, 2, ..."
    if task == "segmentation" and len({c for a in arrivals for c in a.classes}) >= IGNORE:
        yield ("sites",), f"segmentation takes at most {IGNORE - 1} classes"


def _site_problems(name: str, site: Site, known: Sequence[str] | None) -> Iterator[Problem]:
    if name in (SERVER, ALL):
        yield (), f"the result tables reserve the name '{name}'"
    if not (site.arrivals or site.external):
        yield ("arrivals",), "a site needs at least one arrival, or `role: external`"
    if isinstance(site.share, dict) and known is not None:
        for label in site.share.keys() - set(known):
            yield ("share", label), unknown("class", label, known)
    listed = set()
    for number, arrival in enumerate(() if site.external else site.arrivals):
        if not site.present(arrival.step):
            cause = f"the site is not there at step {arrival.step}; see its `joins` and `leaves`"
            yield ("arrivals", number, "step"), cause
        for label in arrival.classes:
            where = ("arrivals", number, "classes")
            if label in (BACKGROUND, ALL, OLD, NEW):
                yield where, f"the result tables reserve the name '{label}'"
            elif known is not None and label not in known:
                yield where, unknown("class", label, known)
            elif (arrival.step, label) in listed:
                yield where, f"'{label}' is listed twice for step {arrival.step}"
            listed.add((arrival.step, label))
