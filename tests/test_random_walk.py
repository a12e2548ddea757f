"""Whatever `check` accepts runs, reports, audits, exports and predicts.

Set FEDCSS_WALKS to try more scenarios than CI does.
"""

import os
import random

import pytest
import tiny
from PIL import Image

import fedcss
from fedcss.data.synthetic import LESIONS
from fedcss.experiment.planning.lookup import AGGREGATORS, choices
from fedcss.store.files import read_csv

pytestmark = [pytest.mark.long, pytest.mark.plots]

WALKS = int(os.environ.get("FEDCSS_WALKS", "12"))
REPLAY = [
    {"generator": "exemplars"},
    {"generator": "exemplars", "mixing": "pooled"},
    {"generator": "singan", "preset": "tiny", "iterations": 1},
    {"generator": "gpnn", "size": 32},
    {"generator": "sindiffusion", "size": 32, "iterations": 1, "width": 8, "sampling_steps": 2},
]
OPTIONS = {
    "components": [1, 3],
    "em_rounds": [1, 2],
    "learn_weights": [True],
    "pseudo_labels": [True],
    "classifier": ["nearest_mean"],
    "memory": [5, 60],
    "balance": [0, 0.5],
    "loss": ["san_ce"],
    "replay": [one | {"per_class": 2, "sources_per_class": 1} for one in REPLAY] * 2,
}
PRIVACY = {
    "secure_aggregation": [True],
    "dp": [
        {"epsilon": 8},
        {"epsilon": 2, "unit": "image"},
        {"noise_multiplier": 1, "unit": "site"},
        {"noise_multiplier": 2, "budget": 3},
    ],
}
TRAINING = {
    "optimizer": ["sgd"],
    "encoder_rate_factor": [0, 0.5],
    "later": [{"rounds": 1}, {"encoder_rate_factor": 0}, {"epochs": 0.3}],
    "loss_stride": [3, 4],
    "flips": ["both"],
}
WORLD = {
    "retain": [True],
    "labelling": ["disjoint"],
    "participation": [{"sample": 0.6}, {"dropout": 0.4}, {"dropout": 1}],
    "evaluation": [{"every": 1}, {"corruptions": ["jpeg"], "severities": [2]}],
    "aggregation": [{"name": name} for name in AGGREGATORS],
}


def some(dice, options, chance=0.3):
    return {key: dice.choice(values) for key, values in options.items() if dice.random() < chance}


def draw_sites(dice, classes):
    if dice.random() < 0.3:
        shape = {"partition": ["dirichlet"], "protocol": ["1-2", "2-1"], "order_seed": [1]}
        return {"count": dice.randint(1, 4), **some(dice, shape, 0.7)}
    sites = {}
    for name, source in zip(
        ["north", "=1+1", "süd & co"][: dice.randint(1, 3)], "ABC", strict=False
    ):
        steps = sorted(dice.sample(range(3), dice.randint(1, 3)))
        arrivals = [{"step": s, "classes": dice.sample(classes, dice.randint(1, 3))} for s in steps]
        presence = {"joins": [0], "leaves": [steps[-1] + 1], "share": [0.1, 0.5]}
        sites[name] = {"select": {"source": source}, "arrivals": arrivals, **some(dice, presence)}
    return sites


def draw_scenario(dice):
    task = dice.choice(list(LESIONS))
    name, strategy = dice.choice(sorted(choices("strategy", task).items()))
    options = {key: values for key, values in OPTIONS.items() if key in strategy.model_fields}
    narrow = {"features": 32} if "features" in strategy.model_fields else {}
    split = some(dice, {"validation": [0], "test": [0.5], "public": [0.2], "seed": [1, 2]})
    model = {"layers": [2, 4], "group_norm": ["all", "head"], "whitening": [{"components": 4}]}
    return {
        "name": "walk",
        "task": task,
        "data": {
            "format": "synthetic",
            "images": dice.choice([12, 60, 150]),
            "image_size": dice.choice([32, 37, 48]),
            "split": split,
        },
        "sites": draw_sites(dice, list(LESIONS[task])),
        "model": {
            "backbone": dice.choice(["test_resnet", "test_vit"]),
            "pretrained": False,
            "head_width": 8,
            **some(dice, model),
        },
        "strategy": {"name": name, **narrow, **some(dice, options, 0.5)},
        "training": {"rounds": 2, "updates": 1, "batch_size": 3, **some(dice, TRAINING)},
        "privacy": {"min_count": dice.choice([1, 3, 10]), **some(dice, PRIVACY)},
        "resources": {"cpus_per_site": 1},
        **some(dice, WORLD),
    }


def accepted_scenario(folder, dice):
    for _ in range(200):
        path = tiny.write(folder, draw_scenario(dice))
        try:
            fedcss.check(path)
        except fedcss.InputError:
            continue
        return path
    pytest.fail("check refused 200 scenarios in a row")


@pytest.mark.parametrize("seed", range(WALKS))
def test_what_check_accepts_goes_all_the_way(tmp_path, seed):
    dice = random.Random(seed)
    path = accepted_scenario(tmp_path, dice)
    print((tmp_path / ".base.yaml").read_text("utf-8"))
    (result,) = fedcss.run(path, tmp_path / "runs", backend="serial", progress=False)
    assert result.summary["status"] == "complete"
    assert all(0 <= score <= 100 for score in percentages(result))
    assert (result.path / "report.html").is_file() and (tmp_path / "runs/report.html").is_file()
    audit = fedcss.audit_run(result, references=seed % 3 == 0, backend="serial", progress=False)
    assert audit["audits"]
    bundle = fedcss.export(result, tmp_path / "bundle")
    Image.new("RGB", (50, 30), "brown").save(image := tmp_path / "new.png")
    site = dice.choice(result.summary["sites"]) if (result.path / "models").is_dir() else None
    try:
        table = fedcss.predict(bundle, image, tmp_path / "out", site=site)
    except fedcss.InputError as error:
        assert "nothing was released" in str(error)
        learnt = result.final.get("miou_foreground") or result.final.get("accuracy")
        assert not (learnt and read_csv(result.path / "releases.csv"))
    else:
        assert [row["image"] for row in read_csv(table)] == [str(image)]


def percentages(result):
    """Backward transfer is a difference of two, and HD95 is in pixels."""
    final = result.final
    return [abs(final.pop("backward_transfer", 0)), *(final[m] for m in final.keys() - {"hd95"})]
