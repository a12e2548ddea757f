"""Every strategy, generator, corruption and command, at a small size and at ten times that.

A row's baseline is ten times its small time, so a ratio below 1 is work that grows too fast.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fedcss
from benchmarks.timing import Row, seconds
from fedcss.data.corruptions import CORRUPTIONS, corrupt
from fedcss.data.synthetic import Synthetic
from fedcss.experiment import lookup

SCALES = (1, 10)
GENERATORS: dict[str, dict[str, Any]] = {
    "singan": {"preset": "tiny", "iterations": 2},
    "gpnn": {"size": 32},
    "sindiffusion": {"size": 32, "width": 8, "iterations": 4, "sampling_steps": 4},
}


def measure(scratch: Path) -> Iterator[Row]:
    runs: dict[tuple[str, int], fedcss.Result] = {}

    def run(name: str, task: str, strategy: dict[str, Any], scale: int) -> None:
        overrides = {
            "name": f"{name}-{scale}",
            "task": task,
            "data": {"format": "synthetic", "images": 120 * scale, "image_size": 32, "seed": scale},
            "sites": {"count": 2, "protocol": "3-2"},
            "strategy": strategy
            | (
                {
                    "replay": strategy["replay"]
                    | dict.fromkeys(("per_class", "sources_per_class"), scale)
                }
                if "replay" in strategy
                else {}
            ),
            "model.layers": 3,
            "privacy.min_count": 3,
            "training": {"rounds": 1, "epochs": 1, "batch_size": 32},
        }
        (runs[name, scale],) = fedcss.run(
            "demo-endoscopy", scratch / name, overrides=overrides, backend="serial", progress=False
        )

    run("warm-up", "segmentation", {"name": "mib"}, 2)
    for name, strategy in lookup.strategies():
        keys = {"name": name} | ({"features": 256} if "features" in strategy.model_fields else {})
        yield _row(
            f"run, {strategy.task}, {name}",
            partial(run, f"{strategy.task}-{name}", strategy.task, keys),
        )
    for name, options in GENERATORS.items():
        replaying = {"name": "sure", "replay": {"generator": name, **options}}
        yield _row(f"run, replay by {name}", partial(run, name, "segmentation", replaying))
    for name in ("classification-gmm", "classification-lda", "singan"):
        yield from _afterwards(name, {scale: runs[name, scale] for scale in SCALES}, scratch)
    for name in CORRUPTIONS:
        yield _row(f"{name}, 224 and 708 px", partial(_corrupt, name))


def _afterwards(name: str, runs: dict[int, fedcss.Result], scratch: Path) -> Iterator[Row]:
    for scale in SCALES:
        (folder := scratch / f"new-{name}-{scale}").mkdir()
        painter = Synthetic(format="synthetic", images=20 * scale, image_size=64)
        for item in painter.catalogue("segmentation"):
            painter.image(item).save(folder / f"{item.id}.png")
    commands: dict[str, Callable[[int], object]] = {
        "audit": lambda s: fedcss.audit_run(runs[s], references=False, progress=False),
        "report": lambda s: fedcss.write_report(runs[s].path),
        "export": lambda s: fedcss.export(runs[s], scratch / f"bundle-{name}-{s}"),
        "predict": lambda s: fedcss.predict(
            runs[s], scratch / f"new-{name}-{s}", scratch / f"out-{name}-{s}"
        ),
    }
    yield from (_row(f"{command}, {name}", work) for command, work in commands.items())


def _corrupt(name: str, scale: int) -> None:
    side = round(224 * scale**0.5)
    corrupt(
        np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8), name, 3, 0
    )


def _row(work: str, do: Callable[[int], object]) -> Row:
    small, large = (seconds(partial(do, scale)) for scale in SCALES)
    return Row(work, SCALES[1] * small, large)
