"""Whole commands: starting up, checking a large manifest, and a full run on a GPU."""

import math
import os
import resource
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import Row, seconds
from benchmarks.ways import command_line, through_command_line
from fedcss.replay.buffer import read_record

AUTHORS_SECONDS = 2689
"""For one image, measured separately on an H100 with their code at commit df38a421."""

SITTING_SECONDS = 560
"""A row takes under ten minutes, so a longer run is stopped and has to be resumed."""

SCENARIO = """\
task: classification
data: {{format: manifest, manifest: {count}.csv}}
sites: {{count: 4, protocol: 3-1}}
model: {{pretrained: false}}
strategy: {{name: gmm}}
"""


def start_up(scratch: Path) -> Iterator[Row]:
    for arguments in (["--help"], ["check", "demo-endoscopy"]):
        times = sorted(seconds(partial(through_command_line, *arguments)) for _ in range(5))
        yield Row(f"fedcss {' '.join(arguments)}, median of 5", None, times[2])


def large_check(scratch: Path) -> Iterator[Row]:
    """Every image is decoded and hashed."""
    random, rows = np.random.default_rng(0), ["image,label,group"]
    for count in (10_000, 100_000):
        for number in range(len(rows), count + 1):
            Image.fromarray(random.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(
                scratch / f"{number}.png"
            )
            rows.append(f"{number}.png,class {number // 2 % 7},{number // 2}")
        (scratch / f"{count}.csv").write_text("\n".join(rows))
        (path := scratch / f"{count}.yaml").write_text(SCENARIO.format(count=count))
        yield Row(
            f"check, {count:,} images", None, seconds(partial(through_command_line, "check", path))
        )
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        yield Row("  peak memory", None, peak, "GiB")


def whole_run(scratch: Path) -> Iterator[Row]:
    """Against the time that the authors' code would need for its generators alone.

    Each sitting counts in full, with its start-up and the work that it had to repeat.
    """
    if not Path(os.environ.get("FEDCSS_DATA", ""), "edd2020").is_dir():
        yield Row("edd2020-sites", None, math.nan, "no $FEDCSS_DATA/edd2020")
        return
    sittings, folder = scratch / "sittings.txt", scratch / "edd2020-sites"
    if not (folder / "report.html").is_file():
        spent = seconds(partial(_sit, command_line("run", "edd2020-sites", out=scratch)))
        with sittings.open("a") as file:
            print(spent, file=file)
    times = list(map(float, sittings.read_text().split()))
    if not (folder / "report.html").is_file():
        advice = f"unfinished after {sum(times):.0f} s; repeat the command"
        yield Row("edd2020-sites", None, math.nan, advice)
        return
    records = folder.glob("private/sites/*/shelf/replay-*.json")
    generators = sum(len(read_record(path)["sources"]) for path in records)
    work = f"edd2020-sites, {generators} generators, {len(times)} sittings"
    yield Row(work, AUTHORS_SECONDS * generators, sum(times))


def _sit(line: list[str]) -> None:
    with suppress(subprocess.TimeoutExpired):
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL, timeout=SITTING_SECONDS)
