"""Twelve small runs that share step 0: as one batch, and as twelve commands.

The separate commands share one cache as well, so they too train step 0 only once.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, seconds
from benchmarks.ways import through_command_line

SMALL = {"strategy.replay": None, "training.rounds": 2, "training.updates": 4, "data.images": 120}
RATE, RATES = "training.later.learning_rate", [step / 1000 for step in range(1, 13)]


def measure(scratch: Path) -> Iterator[Row]:
    def run(out: str, change: dict[str, object]) -> None:
        os.environ["FEDCSS_CACHE"] = str(scratch / f"{out}-cache")
        through_command_line("run", "demo-endoscopy", out=scratch / out, overrides=SMALL | change)

    def separately() -> None:
        for rate in RATES:
            run("apart", {RATE: rate})

    apart, together = (
        seconds(separately),
        seconds(lambda: run("together", {f"sweep.{RATE}": RATES})),
    )
    for model in (scratch / "apart").glob("*/model.safetensors"):
        twin = scratch / "together" / model.relative_to(scratch / "apart")
        if model.read_bytes() != twin.read_bytes():
            raise AssertionError(f"the batch gave another model for {model.parent.name}")
    yield Row(f"{len(RATES)} small runs that share step 0", apart, together)
