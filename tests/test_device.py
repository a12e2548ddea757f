"""Everything on a pretend GPU: no tensor is in the wrong place, and no update makes the host wait.

It cannot show speed, bf16, compiling or CUDA graphs.
"""

import gc
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

pytestmark = pytest.mark.long

SHORT = {"training": {"rounds": 1, "updates": 1, "batch_size": 4}, "data.images": 48}
VIT = {"model": {"backbone": "test_vit", "pretrained": False, "head_width": 8, "layers": 2}}
PRIVATE = {"privacy.dp": {"epsilon": 8}}
EVERY_TERM = {
    "training.augmentations": ["colour", "rotation", "quarter_turns", "scale"],
    "training.focal_gamma": 2,
}
VARIANTS = [
    (
        "segmentation-sure",
        VIT
        | {
            "training.later.encoder_rate_factor": 0,
            "strategy.replay": {"preset": "tiny", "iterations": 1, "sources_per_class": 1},
            "aggregation.name": "class_aware",
            "evaluation": {"corruptions": "smoke", "severities": 1},
        },
    ),
    ("segmentation-plop", VIT | {"training.encoder_rate_factor": 0, "aggregation.name": "fedprox"}),
    (
        "segmentation-mib",
        EVERY_TERM
        | {
            "strategy.replay.generator": "gpnn",
            "aggregation.name": "fedbn",
            "training.dice_weight": 1,
        },
    ),
    (
        "segmentation-finetune",
        {
            "strategy.replay": {"generator": "sindiffusion", "width": 8, "iterations": 1},
            "strategy.replay.sampling_steps": 1,
        },
    ),
    ("segmentation-sure", VIT | PRIVATE),
    ("segmentation-sure", VIT | {"privacy.dp": {"epsilon": 8, "unit": "site"}}),
    (
        "segmentation-ridge",
        {"model.backbone": "test_vit", "strategy.pseudo_labels": True, "data.image_size": 128},
    ),
    ("segmentation-ridge", PRIVATE),
    ("classification-gmm", {"strategy.em_rounds": 2}),
    ("classification-gmm", PRIVATE | {"model.whitening.components": 4, "data.split.public": 0.3}),
    ("segmentation-mib", {"model": VIT["model"] | {"layers": 1, "decoder": "unet", "adapter": {}}}),
    ("classification-icarl", EVERY_TERM | {"strategy.classifier": "nearest_mean"}),
]
AUDITED = (0, 6, 8, 10)


def test_on_a_pretend_gpu(tmp_path):
    done = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True, text=True)
    logs = [path.read_text() for path in tmp_path.rglob("error.log")]
    assert done.returncode == 0, "\n".join([done.stderr[-3000:], *logs])


def shortened(case):
    from test_contract import CASES

    from fedcss.method.weights.base import WeightsMethod

    return SHORT if issubclass(CASES[case][1], WeightsMethod) else {"data.images": 48}


def rehearse(folder, waits):
    from test_contract import CASES, scenario
    from test_own_data import class_folders

    import fedcss

    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device="far") + torch.ones(2)
    class_folders(folder / "new", ("any",), count=2)
    for number, (case, changes) in enumerate(VARIANTS + [(case, {}) for case in CASES]):
        path, out = scenario(folder, case), folder / str(number)
        (result,) = fedcss.run(
            path, out, overrides=shortened(case) | changes, backend="serial", progress=False
        )
        assert not waits or "privacy.dp" in changes, (case, waits)
        waits.clear()
        if number in AUDITED:
            fedcss.audit_run(result, references=False, progress=False)
            fedcss.predict(result, folder / "new", out / "predicted")
            fedcss.write_report(result.path, pictures=True)


if __name__ == "__main__":
    from pretend_gpu import pretending

    gc.set_threshold(100_000)
    with pretending() as noted, mock.patch("fedcss.report.page.render", lambda plot: {"svg": b""}):
        rehearse(Path(sys.argv[1]), noted)
