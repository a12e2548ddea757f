"""Scenarios that run in a second or two, and ways to run them."""

import subprocess
import sys

import yaml
from PIL import Image
from safetensors.torch import load_file

import fedcss

SEGMENTATION = {
    "name": "tiny",
    "task": "segmentation",
    "data": {"format": "synthetic", "images": 96, "image_size": 32},
    "sites": {
        "north": {
            "select": {"source": "A"},
            "arrivals": [{"step": 0, "classes": ["polyp", "ulcer"]}],
        },
        "south": {
            "select": {"source": "B"},
            "leaves": 2,
            "arrivals": [{"step": 0, "classes": ["polyp"]}, {"step": 1, "classes": ["bleeding"]}],
        },
        "east": {
            "select": {"source": "C"},
            "arrivals": [{"step": 1, "classes": ["ulcer"]}, {"step": 2, "classes": ["tumour"]}],
        },
    },
    "model": {"backbone": "test_resnet", "pretrained": False, "head_width": 8, "output_stride": 8},
    "strategy": {
        "name": "plop",
        "loss": "san_ce",
        "replay": {"preset": "tiny", "iterations": 1, "per_class": 3, "sources_per_class": 2},
    },
    "training": {"rounds": 2, "updates": 2, "batch_size": 4},
    "resources": {"cpus_per_site": 1},
}
CLASSIFICATION = {
    "name": "tiny-skin",
    "task": "classification",
    "data": {"format": "synthetic", "images": 600, "image_size": 32},
    "sites": {
        "north": {
            "select": {"source": ["A", "B"]},
            "arrivals": [
                {"step": 0, "classes": ["nevus", "melanoma"]},
                {"step": 1, "classes": ["angioma"]},
            ],
        },
        "south": {
            "select": {"source": "C"},
            "arrivals": [{"step": 1, "classes": ["nevus", "keratosis"]}],
        },
    },
    "model": {"backbone": "test_resnet", "pretrained": False},
    "strategy": {"name": "gmm"},
    "resources": {"cpus_per_site": 1},
}
TRAINED = CLASSIFICATION | {
    "data": {"format": "synthetic", "images": 60, "image_size": 32},
    "strategy": {"name": "finetune"},
    "training": {"rounds": 1, "updates": 2, "batch_size": 4},
}


def write(folder, base, **changes):
    """Save a scenario with some top-level keys replaced.

    Its strategy is picked again by a file that extends it. Thus the keys that the strategy has no
    use for count as left over, and tests can try many strategies on one base.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path, document = folder / "scenario-under-test.yaml", base | changes
    strategy = document.get("strategy")
    if document in (SEGMENTATION, CLASSIFICATION) or "name" not in (strategy or ()):
        return _dump(path, document)
    words = {key: document[key] for key in ("name", "description") if key in document}
    parent = _dump(folder / ".base.yaml", document)
    return _dump(path, {"extends": parent.name, **words, "strategy.name": strategy["name"]})


def _dump(path, document):
    path.write_text(yaml.safe_dump(document, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return path


def run(folder, base, overrides=None, backend="serial", **changes):
    path = write(folder, base, **changes)
    (result,) = fedcss.run(
        path, folder / "runs", overrides=overrides, backend=backend, progress=False
    )
    return result


def command_line(*arguments):
    return [sys.executable, "-m", "fedcss", *map(str, arguments)]


def command(*arguments, **options):
    line = command_line(*arguments)
    return subprocess.run(line, capture_output=True, text=True, timeout=400, **options)


def shrink_timm(monkeypatch, options):
    """Make the named timm models with these options, such as fewer and narrower layers."""
    import timm

    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **keys: create(name, **keys, **options.get(name, {}))
    )


def picture(folder):
    """Save a new image, 50 wide and 90 high, to predict on."""
    Image.radial_gradient("L").resize((50, 90)).save(path := folder / "tall.png")
    return path


def model_of(result):
    return load_file(result.path / "model.safetensors")


def outputs(folder):
    """The files of a run that must not depend on how it was run."""
    tables = ("metrics.csv", "messages.csv", "confusion.csv", "absences.csv")
    paths = [
        *folder.glob("model.safetensors"),
        *folder.glob("models/*"),
        *folder.glob("rounds.csv"),
        *map(folder.joinpath, tables),
    ]
    assert len(paths) > len(tables)
    return {path.name: path.read_bytes() for path in paths}
