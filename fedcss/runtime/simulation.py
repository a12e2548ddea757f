"""Flower's simulation on Ray. Import this only in a process that has the offline environment."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
from flwr.server.superlink.fleet.vce import vce_api
from flwr.serverapp import Grid
from flwr.simulation import run_simulation
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedcss.core.errors import InputError
from fedcss.core.machine import cpu_count, gpu_count
from fedcss.core.seeds import digest
from fedcss.engine.messages import Answer, Transport
from fedcss.runtime.flower import GridTransport, client_app, server_app
from fedcss.runtime.offline import quiet_home
from fedcss.runtime.resources import worker_resources
from fedcss.scenario.settings import Resources

OBJECT_STORE_BYTES = 100 * 2**20
"""Only references pass through it."""


def start_local_ray(
    scratch: Path,
    resources: Resources,
    most_workers: int,
    object_store_bytes: int = OBJECT_STORE_BYTES,
) -> None:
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
            object_store_memory=object_store_bytes,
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
            if unseen := ray.get(look.options(scheduling_strategy=_on(node)).remote()):
                cause = f"node {node['NodeManagerAddress']} does not see it; use shared storage"
                raise InputError(*(f"{path}: {cause}" for path in unseen))


def check_gpus(resources: Resources) -> list[str]:
    """What to say of the cluster's nodes whose GPUs torch cannot use.

    It is an InputError if the scenario asks for a GPU.
    """

    def look() -> str | None:
        from fedcss.device import unused_gpu

        return unused_gpu(resources)

    claim, _ = worker_resources([node["Resources"] for node in _nodes()], resources)
    task = ray.remote(num_cpus=0, num_gpus=claim["num_gpus"])(look)
    asked = [
        (node["NodeManagerAddress"], task.options(scheduling_strategy=_on(node)).remote())
        for node in _nodes()
        if claim["num_gpus"] and node["Resources"].get("GPU")
    ]
    idle = [f"node {address}: {text}" for address, reply in asked if (text := ray.get(reply))]
    if idle and resources.gpus_per_site:
        raise InputError(*(f"resources.gpus_per_site: {text}" for text in idle))
    return idle


def simulate(
    main: Callable[[Transport, int], None],
    get_ready: Callable[[], Answer],
    sites: int,
    resources: Resources,
    *,
    local: bool,
) -> None:
    """Call `main` inside a ServerApp, with the way to the sites and the number of workers.

    A worker calls `get_ready` as soon as it exists, and again for each request.
    """
    offers = [node["Resources"] for node in _nodes()]
    claim, workers = worker_resources(offers, resources)
    place = "local" if local else digest(sorted(node["NodeID"] for node in _nodes()))
    pushed = _wake_dispatcher_on_demand()
    # Flower gives each worker a thread, from a pool that is sized for this machine's cores.
    vce_api.ThreadPoolExecutor = partial(ThreadPoolExecutor, workers)  # type: ignore[attr-defined,assignment]

    def connect(grid: Grid) -> Transport:
        transport = GridTransport(grid, place, sites, pushed.set)
        transport.wake(workers)
        return transport

    server = server_app(connect, lambda transport, _: main(transport, workers))
    client = client_app(lambda _: get_ready())
    run_simulation(server, client, sites, "ray", {"client_resources": claim})


def _wake_dispatcher_on_demand() -> threading.Event:
    """Flower looks for new messages every 0.1 s, which is most of a small round. Setting the
    event cuts that pause short. This reaches into Flower, whose version is pinned.
    """
    pushed, dispatch = threading.Event(), vce_api.add_messages_to_queue

    def pause(seconds: float) -> None:
        pushed.wait(seconds)
        pushed.clear()

    def dispatch_on_demand(state: Any, queue: Any, nodes_mapping: Any, f_stop: Any) -> None:
        stop: Any = SimpleNamespace(is_set=f_stop.is_set, wait=pause)
        dispatch(state, queue, nodes_mapping, stop)

    vce_api.add_messages_to_queue = dispatch_on_demand
    return pushed


def _on(node: dict[str, Any]) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
