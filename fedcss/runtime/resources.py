"""How the CPUs and GPUs of Ray's nodes are shared among workers."""

import math
from typing import Any

from fedcss.core.errors import InputError
from fedcss.scenario.settings import SITES_PER_GPU, Resources

MOST_ON_A_GPU = 100


def worker_resources(
    offers: list[dict[str, float]], resources: Resources
) -> tuple[dict[str, Any], int]:
    """What each worker claims, and how many then fit on nodes with these CPUs and GPUs.

    Ray fills one GPU before it uses the next, so the default share is large enough to reach all.
    A worker cannot span two GPUs, but Flower counts as if it could, and would wait for ever for
    workers that do not fit. So a share is rounded up to one that divides a GPU evenly.
    """
    cpus, gpus = resources.cpus_per_site or 1, resources.gpus_per_site
    room = [(int(offer.get("CPU", 0)) // cpus, offer.get("GPU", 0)) for offer in offers]
    if gpus is None:
        spread = [min(SITES_PER_GPU, slots // count) for slots, count in room if count and slots]
        gpus = _equal_share(max(1, min(spread))) if spread else 0
    elif gpus:
        gpus = _equal_share(min(MOST_ON_A_GPU, int(1 / gpus)))
    workers = sum(min(slots, int(count / gpus)) if gpus else slots for slots, count in room)
    if not workers:
        raise InputError(f"resources: no Ray node has {cpus} CPUs and {gpus:g} GPUs for a site")
    return {"num_cpus": cpus, "num_gpus": gpus}, workers


def _equal_share(workers: float) -> float:
    """One of so many workers' share of a GPU, in the ten-thousandths that Ray counts in."""
    return math.floor(1e4 / workers) / 1e4
