"""Train, export and predict with one small model of each timm family, for docs/networks.md.

The weights are random and the data tiny, so this shows what works and not how well.
"""

import tempfile
from pathlib import Path
from typing import Any, get_args

from PIL import Image

import fedcss
from fedcss.core.labels import Task
from fedcss.core.sizes import Size, in_words
from fedcss.models.backbones import timm_configuration
from fedcss.scenario.settings import Model

BACKBONES = (
    "resnet10t", "convnext_atto", "efficientnet_b0", "mobilenetv3_small_050", "regnetx_002",
    "densenet121", "inception_v3", "vit_tiny_patch16_224", "deit_tiny_patch16_224",
    "eva02_tiny_patch14_224", "beit_base_patch16_224", "mixer_s32_224",
    "swin_tiny_patch4_window7_224", "pvt_v2_b0", "hiera_tiny_224", "maxvit_pico_rw_256",
    "coatnet_pico_rw_224", "mobilevit_xxs",
)  # fmt: skip
SIZE = (64, 96)


def attempt(backbone: str, task: Task, size: Size) -> bool:
    """Return False if `check` refuses the network. Any later failure is raised."""
    scenario: dict[str, Any] = {
        "name": "family",
        "task": task,
        "data": {"format": "synthetic", "images": 30, "image_size": size},
        "sites": {"count": 1},
        "model": {"backbone": backbone, "pretrained": False},
        "strategy": {"name": "finetune"},
        "training": {"rounds": 1, "updates": 2, "batch_size": 2},
        "resources": {"cpus_per_site": 1},
    }
    try:
        fedcss.check(scenario)
    except fedcss.InputError as error:
        print(f"{backbone}, {task}: refused: {error}")
        return False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        Image.radial_gradient("L").save(folder / "new.png")
        (result,) = fedcss.run(scenario, folder / "runs", backend="serial", progress=False)
        fedcss.predict(fedcss.export(result, folder / "bundle"), folder / "new.png", folder / "out")
    print(f"{backbone}, {task}: works at {in_words(size)}", flush=True)
    return True


if __name__ == "__main__":
    for backbone in BACKBONES:
        for task in get_args(Task):
            if not attempt(backbone, task, SIZE):
                attempt(backbone, task, timm_configuration(Model(backbone=backbone)).input_size[1:])
