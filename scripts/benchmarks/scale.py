"""Time and memory at ten times the sites, ten times the images, and over fifty rounds.

Memory is the proportional set size of the command and every process below it, Ray's included,
read whenever the command reports progress. Times leave out start-up.
"""

import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.timing import Row
from benchmarks.ways import command_line
from fedcss.report.result import Result

SMALL = {"strategy.replay": None, "training.rounds": 3, "training.updates": 2, "name": "scale"}


def measure(scratch: Path) -> Iterator[Row]:
    for sites, images in ((10, 600), (100, 6000), (10, 6000)):
        out = scratch / f"{sites}-{images}"
        gibibytes = _watch(
            out, {"sites": {"count": sites, "protocol": "3-1"}, "data.images": images}
        )
        work = f"{sites} sites, {images} images"
        yield Row(f"{work}: time", None, Result(out / "scale").summary["seconds"]["total"])
        yield Row(f"{work}: peak memory", None, max(gibibytes), "GiB")
    gibibytes = _watch(scratch / "long", {"sites": {"count": 4}, "training.rounds": 50})
    for index in (10, 50):
        yield Row(f"4 sites: memory at round {index}", None, gibibytes[index], "GiB")


def _watch(out: Path, changes: dict[str, object]) -> list[float]:
    line = command_line("run", "demo-endoscopy", out=out, overrides=SMALL | changes)
    readings = []
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as command:
        assert command.stderr
        for said in command.stderr:
            if b": step " in said:
                readings.append(_memory(psutil.Process(command.pid)) / 2**30)
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, line)
    return readings


def _memory(command: psutil.Process) -> int:
    total = 0
    for process in (command, *command.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total
