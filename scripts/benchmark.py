"""Time fedcss beside its baselines and print one table: `python scripts/benchmark.py [NAME...]`.

Each benchmark runs in a process of its own with empty caches, so warm-up always counts.
"""

import argparse
import importlib
import math
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from benchmarks.timing import Row
from rich.console import Console

from fedcss.core.machine import gpu_count
from fedcss.report.terminal import table

BENCHMARKS = {
    "singan-authors": "singan.authors",
    "singan-fast": "singan.fast",
    "singan-cpu": "singan.on_cpu",
    "whole-run": "commands.whole_run",
    "update": "update.measure",
    "mixtures": "skin.mixtures",
    "features": "skin.features",
    "rounds": "rounds.measure",
    "batch": "batch.measure",
    "scale": "scale.measure",
    "start-up": "commands.start_up",
    "check": "commands.large_check",
    "wide-api": "wide.api",
    "wide-commands": "wide.commands",
}
NEED_A_GPU = ("singan-authors", "singan-fast", "whole-run", "update")


def measure(name: str, keep: Path) -> list[Row]:
    place = nullcontext(keep) if name == "whole-run" else tempfile.TemporaryDirectory()
    with place as scratch:
        for variable in ("FEDCSS_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[variable] = str(Path(scratch, variable.lower()))
        if name not in NEED_A_GPU:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        module, function = BENCHMARKS[name].split(".")
        return list(
            getattr(importlib.import_module(f"benchmarks.{module}"), function)(Path(scratch))
        )


def cells(row: Row) -> list[str]:
    if math.isnan(row.measured):
        return [row.work, "", f"skipped: {row.unit}", ""]
    measured = f"{row.measured:.3g} {row.unit}"
    if row.baseline is None:
        return [row.work, "", measured, ""]
    return [
        row.work,
        f"{row.baseline:.4g} {row.unit}",
        measured,
        f"{row.baseline / row.measured:.1f}x",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument(
        "--keep",
        type=Path,
        default=Path("runs/whole-run"),
        help="where whole-run resumes from; delete it to start from cold",
    )
    arguments = parser.parse_args()
    names = arguments.names or list(BENCHMARKS)
    if strangers := set(names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark {strangers.pop()}; choose from {', '.join(BENCHMARKS)}")
    rows = []
    for name in names:
        if name in NEED_A_GPU and not gpu_count():
            rows.append([name, "", "skipped: no GPU", ""])
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows += map(cells, process.submit(measure, name, arguments.keep.absolute()).result())
    Console().print(table("", ["work", "baseline", "fedcss", "ratio"], rows, text=1))


if __name__ == "__main__":
    main()
