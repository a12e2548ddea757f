"""The command itself, through Flower on Ray."""

import os
import random
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import tiny
from tiny import CLASSIFICATION, SEGMENTATION

import fedcss

pytestmark = pytest.mark.long

LONGER = {"rounds": 5, "updates": 2, "batch_size": 4}


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenarios")
    tiny.write(folder, SEGMENTATION, training=LONGER).rename(folder / "endoscopy.yaml")
    tiny.write(folder, CLASSIFICATION).rename(folder / "skin.yaml")
    return folder


@pytest.fixture(scope="module")
def serial(scenarios, tmp_path_factory):
    results = fedcss.run(
        scenarios, tmp_path_factory.mktemp("runs"), backend="serial", progress=False
    )
    return {result.name: tiny.outputs(result.path) for result in results}


def outputs(folder):
    return {
        path.name: tiny.outputs(path) for path in folder.iterdir() if (path / "private").is_dir()
    }


class Command:
    """A running command, and the processes that it has been seen to start."""

    def __init__(self, *arguments):
        self.process = subprocess.Popen(
            tiny.command_line(*arguments),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.started = set()

    def wait_for(self, text):
        assert any(text in line for line in self.process.stderr), f"never said '{text}'"
        self.started |= set(psutil.Process(self.process.pid).children(recursive=True))

    def workers(self):
        return [one for one in self.started if one.name().startswith("ray::ClientApp")]

    def assert_nothing_is_left(self, seconds):
        def alive(process):
            try:
                return process.status() != psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return False

        assert self.started
        deadline = time.monotonic() + seconds
        while any(map(alive, self.started)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not list(filter(alive, self.started))


def test_ray_gives_the_serial_result_and_stays_on_loopback(
    tmp_path, scenarios, serial, fresh_cache
):
    trace = tmp_path / "trace"
    tracer = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind,sendto",
        "-o",
        trace,
    ]
    line = tiny.command_line("run", scenarios, "--out", tmp_path / "runs")
    subprocess.run([*tracer, *line] if shutil.which("strace") else line, check=True, timeout=400)
    assert outputs(tmp_path / "runs") == serial
    if not trace.exists():
        pytest.skip("the results agree, but without strace the network was not watched")
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert addresses
    assert set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_run_resumes_bit_for_bit_after_each_way_of_being_stopped(
    tmp_path, scenarios, serial, fresh_cache
):
    """One run meets them all in turn, since each start of Ray takes longer than the run."""
    moments = random.Random(0)
    for activity, stop in (
        ("tiny: step 0: round 2", signal.SIGKILL),
        ("tiny: step 0: making replay", signal.SIGKILL),
        ("tiny: step 1: round 3", signal.SIGINT),
        ("tiny: step 1: making replay", signal.SIGTERM),
    ):
        command = Command("run", scenarios, "--out", tmp_path)
        command.wait_for(activity)
        if stop == signal.SIGKILL:
            time.sleep(moments.uniform(0, 0.3))
            os.killpg(command.process.pid, stop)
            command.process.communicate()
        else:
            command.process.send_signal(stop)
            _, said = command.process.communicate(timeout=20)
            assert (command.process.returncode, "Traceback" in said) == (1, False)
            assert fedcss.Result(tmp_path / "tiny").summary["status"] == "incomplete"
        command.assert_nothing_is_left(seconds=10)

    command = Command("run", scenarios, "--out", tmp_path)
    command.wait_for("resuming after")
    command.wait_for("tiny: step 2: round 1")
    command.workers()[0].kill()
    command.wait_for("a worker was lost")
    command.process.communicate(timeout=300)
    assert command.process.returncode == 0
    assert outputs(tmp_path) == serial


def test_one_failed_run_does_not_stop_the_rest(tmp_path, scenarios):
    sweep = "sweep.training.learning_rate=[1e30, 0.001]"
    ended = tiny.command("run", scenarios / "endoscopy.yaml", "--out", tmp_path, "--set", sweep)
    assert ended.returncode == 1
    assert re.search(r"error: tiny\S+1e30: site '\w+' failed at step 0.*not finite", ended.stderr)
    statuses = [fedcss.Result(path).summary["status"] for path in sorted(tmp_path.glob("tiny*"))]
    assert statuses == ["complete", "failed"]
