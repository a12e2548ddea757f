"""Every command, strategy, generator, defence and corruption, on a few files and on ten times that.

A row's baseline is ten times its small time, so a ratio below 1 is work that grows too fast.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.timing import Row, seconds
from benchmarks.ways import Way, through_api, through_command_line
from fedcss.core.labels import Task
from fedcss.core.sizes import sides
from fedcss.data.corruptions import CORRUPTIONS, corrupt
from fedcss.data.synthetic import LESIONS, Synthetic
from fedcss.experiment.planning import lookup

SCALES = (1, 10)
IMAGES = 160
NETWORK = {"backbone": "test_resnet", "pretrained": False, "head_width": 16, "layers": 3}
SETTINGS = {
    "data.image_size": 64,
    "sites": {"count": 2, "protocol": "3-2"},
    "model": NETWORK,
    "privacy.min_count": 3,
    "training": {"rounds": 2, "epochs": 1, "batch_size": 16},
}
GENERATORS: dict[str, dict[str, Any]] = {
    "singan": {"preset": "tiny", "iterations": 2},
    "gpnn": {"size": 32},
    "sindiffusion": {"size": 32, "width": 8, "iterations": 4, "sampling_steps": 4},
    "exemplars": {},
}
DP_SGD = {
    "privacy.dp.epsilon": 8,
    "model.group_norm": "all",
    "training": {"rounds": 1, "updates": 4},
}
VARIANTS: dict[str, tuple[Task, str, dict[str, Any]]] = {
    "every corruption": ("segmentation", "sure", {"evaluation.corruptions": "all"}),
    "DP-SGD": ("segmentation", "sure", DP_SGD),
    "noisy sums": ("classification", "lda", {"privacy.dp.epsilon": 8}),
    "secure aggregation": ("segmentation", "sure", {"privacy.secure_aggregation": True}),
}
USED_AFTERWARDS = ("gmm", "lda", "icarl", "segmentation, ridge", "singan")


def api(scratch: Path) -> Iterator[Row]:
    bench = Bench(through_api, scratch)
    bench.write_files()
    bench.run("warm-up", "segmentation", {"strategy.name": "mib"}, 1)
    yield from bench.rows()
    for name in CORRUPTIONS:
        yield _row(f"{name}, 224 and 708 px", partial(_corrupt, name))


def commands(scratch: Path) -> Iterator[Row]:
    bench = Bench(through_command_line, scratch)
    bench.write_files()
    return bench.rows()


@dataclass(frozen=True)
class Bench:
    give: Way
    scratch: Path

    def rows(self) -> Iterator[Row]:
        yield Row("list", None, seconds(partial(self.give, "list")))
        deploy = partial(self.give, "deploy", "demo-endoscopy", out=self._new())
        yield Row("deploy", None, seconds(deploy))
        for task in LESIONS:
            yield from (_row(f"{c}, {task}", work) for c, work in self._preparing(task).items())
        for name, (task, overrides) in _runs():
            yield _row(f"run, {name}", partial(self._scaled_run, name, task, overrides))
            if name.endswith(USED_AFTERWARDS):
                using = self._using(name, task)
                yield from (_row(f"  then {command}", work) for command, work in using.items())

    def write_files(self) -> None:
        """JPEG files of mixed sizes, as class folders or with masks, and a scenario for each."""
        for task, scale in ((task, scale) for task in LESIONS for scale in SCALES):
            painter = Synthetic(format="synthetic", images=IMAGES * scale, seed=scale)
            for number, item in enumerate(painter.catalogue(task)):
                size, folder = (300 + number % 5 * 20, 240), self._data(task, scale)
                name = f"{item.classes[0] if task == 'classification' else ''}/{item.id}"
                _save(painter.image(item).resize(size), folder / f"images/{name}.jpg")
                if task == "segmentation":
                    values = np.zeros(sides(painter.image_size), np.uint8)
                    for label, mask in painter.read_masks(item).items():
                        values[mask] = 1 + list(LESIONS[task]).index(label)
                    drawn = Image.fromarray(values).resize(size, Image.Resampling.NEAREST)
                    _save(drawn, folder / f"masks/{name}.png")
            self.give("init", self._source(task, scale), out=self._scenario(task, scale))

    def run(self, name: str, task: Task, overrides: dict[str, Any], scale: int) -> None:
        self.give(
            "run",
            self._scenario(task, scale),
            out=self._run_folder(name, scale).parent,
            overrides=SETTINGS | {"name": "run"} | overrides,
        )

    def _scaled_run(self, name: str, task: Task, overrides: dict[str, Any], scale: int) -> None:
        """There are ten times as many generators, too."""
        counts = {f"strategy.replay.{key}": scale for key in ("per_class", "sources_per_class")}
        self.run(name, task, overrides | (counts if "strategy.replay" in overrides else {}), scale)

    def _preparing(self, task: Task) -> dict[str, Callable[[int], None]]:
        give, new = self.give, self._new
        source, scenario = partial(self._source, task), partial(self._scenario, task)
        fitting = {"model": NETWORK, "data.image_size": 64}
        training = fitting | {"training.rounds": 1, "training.epochs": 2}
        work: dict[str, Callable[[int], None]] = {
            "init": lambda s: give("init", source(s), out=new(".yaml")),
            "check": lambda s: give("check", scenario(s), overrides=SETTINGS),
        }
        if task == "classification":
            work["pretrain"] = lambda s: give(
                "pretrain", source(s), out=new(".safetensors"), overrides=training
            )
            work["pretrain --whitening"] = lambda s: give(
                "pretrain", source(s), out=new(".safetensors"), overrides=fitting, whitening=16
            )
        return work

    def _using(self, name: str, task: Task) -> dict[str, Callable[[int], None]]:
        give, new, run = self.give, self._new, partial(self._run_folder, name)
        return {
            "audit": lambda s: give("audit", run(s)),
            "report --pictures": lambda s: give("report", run(s), pictures=True),
            "export": lambda s: give("export", run(s), out=new()),
            "predict": lambda s: give("predict", run(s), self._data(task, s) / "images", out=new()),
        }

    def _data(self, task: Task, scale: int) -> Path:
        return self.scratch / f"{task}-{scale}"

    def _source(self, task: Task, scale: int) -> Path:
        return self._data(task, scale) / ("images" if task == "classification" else "")

    def _scenario(self, task: Task, scale: int) -> Path:
        return self._data(task, scale).with_suffix(".yaml")

    def _run_folder(self, name: str, scale: int) -> Path:
        return self.scratch / f"{name}-{scale}" / "run"

    def _new(self, suffix: str = "") -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch), f"out{suffix}")


def _runs() -> Iterator[tuple[str, tuple[Task, dict[str, Any]]]]:
    for name, strategy in lookup.strategies():
        yield f"{strategy.task}, {name}", (strategy.task, {"strategy": {"name": name}})
    for name, options in GENERATORS.items():
        replaying = {"strategy.name": "sure", "strategy.replay": {"generator": name, **options}}
        yield f"replay by {name}", ("segmentation", replaying)
    for name, (task, method, changes) in VARIANTS.items():
        yield name, (task, {"strategy.name": method} | changes)


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def _corrupt(name: str, scale: int) -> None:
    side = round(224 * scale**0.5)
    corrupt(
        np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8), name, 3, 0
    )


def _row(work: str, do: Callable[[int], object]) -> Row:
    """Each starts with an empty cache."""
    times = []
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as os.environ["FEDCSS_CACHE"]:
            times.append(seconds(partial(do, scale)))
    return Row(work, SCALES[1] * times[0], times[1])
