"""How the CPUs and GPUs of Ray's nodes are shared among workers."""

import math
from typing import Any

from fedcss.core.errors import InputError
from fedcss.scenario.settings import SITES_PER_GPU, Resources


def worker_resources(
    offers: list[dict[str, float]], resources: Resources
) -> tuple[dict[str, Any], int]:
    """What each worker claims, and how many then fit on nodes with these CPUs and GPUs.

    Ray fills one GPU before it uses the next, so the default share is large enough to reach all.
    """
    cpus, gpus = resources.cpus_per_site or 1, resources.gpus_per_site
    room = [(int(offer.get("CPU", 0)) // cpus, offer.get("GPU", 0)) for offer in offers]
    if gpus is None:
        per_gpu = [min(SITES_PER_GPU, slots // count) for slots, count in room if count and slots]
        gpus = math.floor(1e4 / max(1, min(per_gpu))) / 1e4 if per_gpu else 0
    workers = sum(min(slots, int(count / gpus)) if gpus else slots for slots, count in room)
    if not workers:
        raise InputError(f"resources: no Ray node has {cpus} CPUs and {gpus:g} GPUs for a site")
    return {"num_cpus": cpus, "num_gpus": gpus}, workers
