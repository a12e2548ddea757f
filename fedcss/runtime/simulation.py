"""Flower's simulation on Ray. Import this only in a process that has the offline environment."""

import math
import os
import shutil
import tempfile
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import ray
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.simulation import run_simulation
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedcss.core.errors import InputError
from fedcss.core.machine import cpu_count, gpu_count
from fedcss.core.seeds import digest
from fedcss.engine.messages import Answer, Transport
from fedcss.runtime.flower import GridTransport, client_app, wait_for_nodes
from fedcss.runtime.offline import quiet_home
from fedcss.scenario.settings import Resources

SITES_PER_GPU = 4
OBJECT_STORE_BYTES = 100 * 2**20
"""Only references pass through it."""


def start_local_ray(scratch: Path, resources: Resources, most_workers: int) -> None:
    """Start Ray on loopback, with room for no more workers than can be kept busy."""
    threads = resources.cpus_per_site or 1
    home = str(Path.home())
    os.environ["HOME"] = str(quiet_home(scratch))
    try:
        ray.init(
            address="local",
            num_cpus=threads * max(1, min(most_workers, cpu_count() // threads)),
            num_gpus=gpu_count(),
            resources={"TPU": 0},
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            runtime_env={"env_vars": {"HOME": home}},
            _temp_dir=str(scratch),
        )
    finally:
        os.environ["HOME"] = home


def attach_to_ray(scratch: Path, address: str, shared: list[Path]) -> None:
    """Join a cluster, ship this code to it, and make sure that every node sees the shared paths."""
    package = scratch / "fedcss"
    for part in ("", "strategies", "scenarios"):
        origin = str(files(f"fedcss.{part}".rstrip(".")))
        ignore = shutil.ignore_patterns("__pycache__", "strategies", "scenarios")
        shutil.copytree(origin, package / part, ignore=ignore)
    try:
        ray.init(address=address, runtime_env={"py_modules": [str(package)]})
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"--ray-address {address}: cannot attach: {error}") from None
    with tempfile.NamedTemporaryFile(dir=shared[0], prefix=".shared-") as probe:
        paths = {shared[0]: Path(probe.name)} | {path: path for path in shared[1:]}
        look = ray.remote(num_cpus=0)(lambda: [str(p) for p in paths if not paths[p].exists()])
        for node in _nodes():
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            if unseen := ray.get(look.options(scheduling_strategy=there).remote()):
                cause = f"node {node['NodeManagerAddress']} does not see it; use shared storage"
                raise InputError(*(f"{path}: {cause}" for path in unseen))


def simulate(
    main: Callable[[Transport, int], None],
    answer: Answer,
    sites: int,
    resources: Resources,
    *,
    local: bool,
) -> None:
    """Call `main` inside a ServerApp, with the way to the sites and the number of workers."""
    offers = [node["Resources"] for node in _nodes()]
    claim, workers = worker_resources(offers, resources)
    place = "local" if local else digest(sorted(node["NodeID"] for node in _nodes()))
    server = ServerApp()

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        main(GridTransport(grid, wait_for_nodes(grid, sites), place), workers)

    run_simulation(server, client_app(answer), sites, backend_config={"client_resources": claim})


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


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
