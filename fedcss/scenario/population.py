"""Spell out the short form of `sites`."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fedcss.core.labels import BACKGROUND, fold
from fedcss.core.seeds import derive_seed
from fedcss.scenario.options import Problem
from fedcss.scenario.schema import Arrival, Population, Site
from fedcss.scenario.timeline import Step


def list_sites(
    population: Population, classes: Sequence[str], split_seed: int, *, alone: bool = False
) -> dict[str, Site]:
    """The sites that a population stands for, given the data's classes.

    With `alone`, as differential privacy needs, the Dirichlet shares of each class follow from its
    own name, whichever other classes the data have.
    """
    arrivals = _arrivals(population, list(population.classes or classes))
    count = population.count
    shares: list[float | dict[str, float]] = [1 / count] * count
    if population.partition == "dirichlet":
        alphas = [population.alpha] * count
        if alone:
            seeds = (derive_seed(split_seed, "dirichlet", fold(name)) for name in classes)
            drawn = np.array([np.random.default_rng(seed).dirichlet(alphas) for seed in seeds])
        else:
            random = np.random.default_rng(derive_seed(split_seed, "dirichlet"))
            drawn = random.dirichlet(alphas, size=len(classes))
        shares = [dict(zip(classes, column, strict=True)) for column in drawn.T.tolist()]
    return {
        f"site-{number:0{len(str(count))}}": Site(share=share, arrivals=arrivals)
        for number, share in enumerate(shares, start=1)
    }


def protocol_problems(
    sites: Population | Mapping[str, Site], steps: Sequence[Step]
) -> Iterator[Problem]:
    """Refuse a protocol that starts with more classes than there are: it would have one step."""
    if isinstance(sites, Population) and sites.protocol:
        first, count = int(sites.protocol.split("-")[0]), len({*steps[-1].classes} - {BACKGROUND})
        if first > count:
            yield ("sites", "protocol"), f"starts with {first} classes, but there are only {count}"


def _arrivals(population: Population, order: list[str]) -> tuple[Arrival, ...]:
    if population.order_seed is not None:
        order.sort(key=lambda name: derive_seed(population.order_seed, "order", name))
    first, each = map(int, (population.protocol or f"{len(order)}-1").split("-"))
    steps = [order[:first], *(order[at : at + each] for at in range(first, len(order), each))]
    return tuple(Arrival(step=step, classes=tuple(names)) for step, names in enumerate(steps))
