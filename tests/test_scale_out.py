"""Beyond one Ray node: an existing cluster, and a real SuperLink. All of it on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import crowd
import psutil
import pytest
import tiny
from PIL import Image
from tiny import CLASSIFICATION, SEGMENTATION

import fedcss
from fedcss.engine.messages import Request
from fedcss.experiment import deployed
from fedcss.experiment.planning.plans import plan_runs
from fedcss.runtime.isolation import isolated
from fedcss.runtime.offline import offline_environment, quiet_home
from fedcss.runtime.resources import worker_resources
from fedcss.scenario.settings import Resources

pytestmark = pytest.mark.long

BIN = Path(sys.executable).parent


@contextmanager
def background(line, environment, **options):
    """A process that is killed, with all that it has started, when the block ends."""
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    environment = os.environ | environment | path
    with subprocess.Popen(line, env=environment, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_a_run_on_two_ray_nodes_uses_both_and_ships_its_code(tmp_path, fresh_cache):
    path = tiny.write(tmp_path, SEGMENTATION)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # Short, for sockets.
        environment = offline_environment(scratch, "127.0.0.1") | {"HOME": str(quiet_home(scratch))}
        line = [sys.executable, Path(__file__).with_name("two_nodes.py")]
        environment["RAY_TMPDIR"] = str(scratch)
        cluster = stack.enter_context(background(line, environment, stdout=subprocess.PIPE))
        address = cluster.stdout.readline().decode().strip()
        assert address.startswith("127.0.0.1:")
        line = tiny.command_line(
            "run", path, "--out", tmp_path / "cluster", "--ray-address", address
        )
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as command:
            assert any("step 0: scoring" in said for said in command.stderr)
            below = psutil.Process(cluster.pid).children(recursive=True)
            workers = [one for one in below if one.name().startswith("ray::ClientApp")]
            assert len({worker.ppid() for worker in workers}) == 2
            assert list(
                scratch.glob("ray/session_*/runtime_resources/*/*/fedcss/strategies/plop/pod.py")
            )
            command.communicate(timeout=300)
        assert (command.returncode, cluster.poll()) == (0, None)
    fresh_cache()
    assert tiny.outputs(tmp_path / "cluster/tiny") == tiny.outputs(
        tiny.run(tmp_path, SEGMENTATION).path
    )


@pytest.mark.parametrize(
    ("nodes", "asked", "claim", "workers"),
    [
        ([(2, 0)], None, 0, 2),
        ([(2, 2)], None, 1, 2),
        ([(16, 1)], None, 0.25, 4),
        ([(3, 1)], None, 0.3333, 3),
        ([(4, 0), (8, 4), (16, 2)], None, 0.5, 12),
        ([(8, 1)], 0, 0, 8),
    ],
)
def test_workers_spread_over_every_gpu(nodes, asked, claim, workers):
    offers = [{"CPU": cpus, "GPU": gpus} for cpus, gpus in nodes]
    found = worker_resources(offers, Resources(cpus_per_site=1, gpus_per_site=asked))
    assert found == ({"num_cpus": 1, "num_gpus": claim}, workers)


def hospital(folder, label, count):
    folder.mkdir()
    rows = [f"lesion{n},image{n},{label}" for n in range(count)]
    (folder / "HAM10000_metadata").write_text("\n".join(["lesion_id,image_id,dx", *rows]))
    for n in range(count):
        Image.new("RGB", (8, 8), (n, 200 * (label == "nv"), 90)).save(folder / f"image{n}.png")


def test_the_same_apps_run_on_a_superlink_with_each_site_in_its_own_folder(tmp_path):
    labels = {"north": "mel", "south": "nv"}
    sites = {name: {"arrivals": [{"step": 0, "classes": label}]} for name, label in labels.items()}
    data = {"format": "ham10000", "root": "not-on-the-server", "image_size": 32}
    path = tiny.write(tmp_path, CLASSIFICATION, sites=sites, data=data)
    assert tiny.command("deploy", path, "--out", "app", cwd=tmp_path).returncode == 0
    port = free_port()

    def environment(name):
        (tmp_path / name / "flower").mkdir(parents=True)
        connection = f'[superlink.test]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        (tmp_path / name / "flower/config.toml").write_text(connection)
        return offline_environment(tmp_path / name) | {"FEDCSS_CACHE": str(tmp_path / name)}

    with ExitStack() as stack:
        line = ["flower-superlink", "--insecure", "--port", str(port)]
        stack.enter_context(background(line, environment("server")))
        wait_until(lambda: listening(port), 120)
        for count, (name, label) in zip((20, 30), labels.items(), strict=True):
            hospital(tmp_path / f"{name}-data", label, count)
            config = f'site="{name}" root="{tmp_path / name}-data" folder="{tmp_path / name}"'
            line = ["flower-supernode", "--insecure", "--superlink", f"127.0.0.1:{port}"]
            line += ["--port", str(free_port()), "--node-config", config]
            stack.enter_context(background(line, environment(name)))
        line = [BIN / "flwr", "run", tmp_path / "app", "test", "--stream"]
        subprocess.run(line, env=os.environ | environment("user"), check=True, timeout=400)
    result = fedcss.Result(tmp_path / "runs/tiny-skin")
    assert (result.summary["status"], result.final["mean_class_recall"]) == ("complete", 100)
    model = tiny.model_of(result)
    assert [model[f"class:{label}/counts"].item() for label in labels.values()] == [14, 21]
    assert not (result.path / "private/sites").exists()


def test_a_deployed_site_stops_if_new_data_move_its_test_images_into_training(tmp_path):
    def ask(step, images):
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        hospital(tmp_path / "data", "nv", images)
        node = {"site": "north", "root": str(tmp_path / "data"), "folder": str(tmp_path / "node")}
        request = Request("north", 0, tmp_path, "train", step, 0, None, tmp_path / "upload")
        return deployed._answer(plan, node, request)

    sites = {"north": {"arrivals": [{"step": step, "classes": "nv"} for step in (0, 1)]}}
    data = {"format": "ham10000", "root": "elsewhere", "image_size": 32}
    path = tiny.write(tmp_path, CLASSIFICATION, sites=sites, data=data)
    (plan,) = plan_runs([path], {}, where="deployed")
    asked = [(0, 40), (1, 41), (1, 40), (0, 41), (1, 41)]
    assert [bool(ask(*one).problems) for one in asked] == [False, True, False, False, False]


def test_more_sites_work_at_once_than_the_drivers_cores_would_allow(tmp_path):
    with closing(isolated(partial(crowd.meet, tmp_path), offline_environment)) as results:
        assert next(results) == ["met"] * crowd.SITES
