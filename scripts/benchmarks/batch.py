"""Twelve small runs that share step 0: as one batch, and as twelve commands.

The separate commands share one cache as well, so they too train step 0 only once.
"""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, run_command, seconds

SMALL = ("strategy.replay=null", "training.rounds=2", "training.updates=4", "data.images=120")
RATES = [str(step / 1000) for step in range(1, 13)]


def measure(scratch: Path) -> Iterator[Row]:
    def run(out: str, setting: str) -> None:
        line = run_command("demo-endoscopy", scratch / out, *SMALL, setting)
        cache = {"FEDCSS_CACHE": str(scratch / f"{out}-cache")}
        subprocess.run(line, env=os.environ | cache, check=True, capture_output=True)

    def separately() -> None:
        for rate in RATES:
            run("apart", f"training.later.learning_rate={rate}")

    sweep = f"sweep.training.later.learning_rate=[{', '.join(RATES)}]"
    apart, together = seconds(separately), seconds(lambda: run("together", sweep))
    for model in (scratch / "apart").glob("*/model.safetensors"):
        twin = scratch / "together" / model.relative_to(scratch / "apart")
        if model.read_bytes() != twin.read_bytes():
            raise AssertionError(f"the batch gave another model for {model.parent.name}")
    yield Row(f"{len(RATES)} small runs that share step 0", apart, together)
