"""Whole runs on the serial backend."""

import copy
import csv
import json

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from safetensors.torch import load_file
from sklearn.metrics import balanced_accuracy_score, jaccard_score
from tiny import CLASSIFICATION, SEGMENTATION

import fedcss
from fedcss.data.view import scoring_view
from fedcss.method.segmentation.client import SegmentationClient

FROZEN = {
    "model": {"backbone": "test_vit", "pretrained": False, "head_width": 8},
    "training.encoder_rate_factor": 0,
    "training.loss_stride": 2,
}


def senders(result, step):
    rows = result.messages
    return set(rows[(rows.step == step) & (rows.kind == "weights")].sender) - {"server"}


@pytest.mark.parametrize("base", [SEGMENTATION, CLASSIFICATION])
def test_the_saved_model_reproduces_the_reported_score(tmp_path, base, fresh_cache):
    result = tiny.run(tmp_path, base, {"training.updates": 10} if "training" in base else {})
    fresh_cache()
    (plan,) = fedcss.check(result.path / "scenario.yaml")
    scenario, classes = plan.scenario, tuple(result.summary["classes"])
    predictor = scenario.strategy.predictor(scenario, tiny.model_of(result), classes)
    views = [
        scoring_view(scenario.data, held, "test", classes) for held in plan.client_data.values()
    ]
    guesses = torch.cat(
        [s.argmax(1).ravel() for view in views for s in predictor.scores(view)]
    ).numpy()
    assert len(set(guesses)) > 1
    if scenario.task == "segmentation":
        truth = np.concatenate([view.label_maps(classes).ravel() for view in views])
        score = jaccard_score(truth, guesses, average="macro")
        assert result.final["miou"] == pytest.approx(100 * score)
    else:
        truth = np.array([e.item.classes[0] for view in views for e in view.examples])
        seen = np.isin(truth, classes)
        score = balanced_accuracy_score(truth[seen], np.array(classes)[guesses[seen]])
        assert result.final["mean_class_recall"] == pytest.approx(100 * score)


def test_sites_join_idle_and_leave_but_all_are_scored(tmp_path):
    result = tiny.run(tmp_path / "replay", SEGMENTATION)
    assert [senders(result, step) for step in range(3)] == [
        {"north", "south"},
        {"north", "south", "east"},
        {"north", "east"},
    ]
    for _, rows in result.metrics.groupby("step"):
        assert set(rows.site) == {"all", "north", "south", "east"}
    assert senders(tiny.run(tmp_path, SEGMENTATION, {"strategy.replay": None}), 2) == {"east"}


def test_replay_has_its_counts_and_none_is_made_after_the_last_step(tmp_path):
    result = tiny.run(tmp_path, SEGMENTATION)
    storage = result.path / "private/sites/0-north/shelf"
    selected = json.loads((storage / "replay-0.json").read_text())["selected"]
    assert {name: len(ids) for name, ids in selected.items()} == {"polyp": 2, "ulcer": 2}
    images = load_file(storage / "replay-0.safetensors")["images"]
    assert len(images.unique(dim=0)) == 2 * 3
    generators = load_file(storage / "generators-0.safetensors")["level0.generator.kernel0"]
    assert len(generators) == len({name for ids in selected.values() for name in ids})
    assert not list(result.path.glob("private/sites/*/shelf/*-2.*"))


@pytest.mark.parametrize("frozen", [{}, FROZEN])
@pytest.mark.parametrize("name", ["finetune", "mib", "plop"])
def test_sites_with_none_one_and_a_batch_plus_one_images(tmp_path, name, frozen):
    (plan,) = fedcss.check(tiny.write(tmp_path, SEGMENTATION))
    held = plan.client_data["north"].items
    polyps = [item.id for item in held["train"] if "polyp" in item.classes]
    arrivals = [{"step": 0, "classes": ["polyp"]}, {"step": 1, "classes": ["ulcer"]}]
    chosen = {"none": [item.id for item in held["test"]], "one": polyps[:1], "five": polyps[1:6]}
    sites = {site: {"select": {"id": ids}, "arrivals": arrivals} for site, ids in chosen.items()}
    overrides = {"strategy.name": name, "training.updates": None, "training.epochs": 1, **frozen}
    result = tiny.run(tmp_path, SEGMENTATION, overrides, sites=sites)
    (plan,) = fedcss.check(result.path / "scenario.yaml")
    assert [len(plan.arriving(site, plan.steps[0])) for site in sites] == [0, 1, 5]
    assert senders(result, 0) == senders(result, 1) == {"one", "five"}
    assert all(array.isfinite().all() for array in tiny.model_of(result).values())


def test_a_frozen_encoder_stays_as_it_was_and_is_not_uploaded(tmp_path):
    short = tiny.run(tmp_path, SEGMENTATION, FROZEN)
    long = tiny.run(tmp_path, SEGMENTATION, FROZEN | {"training.updates": 3})
    for name, array in tiny.model_of(short).items():
        assert torch.equal(array, tiny.model_of(long)[name]) == name.startswith("encoder.")
    weights = short.messages.query("kind == 'weights'").groupby("sender").bytes.max()
    assert weights["north"] < weights["server"] / 100


@pytest.mark.parametrize("name", ["finetune", "mib", "plop"])
def test_sites_that_label_different_classes_do_not_erase_each_other(tmp_path, name):
    """All sites see every class, and two of them take each lesion for background."""
    later = {"north": "ulcer", "south": "bleeding", "east": "tumour"}
    sites = {
        site: {
            "select": {"source": source},
            "arrivals": [{"step": 0, "classes": ["polyp"]}, {"step": 1, "classes": [label]}],
        }
        for (site, label), source in zip(later.items(), "ABC", strict=True)
    }
    options = {"mib": {"distillation": 1}, "plop": {"pod": 0, "quantile": 1}}.get(name, {})
    overrides = {"data.images": 240, "model.head_width": 16, "strategy": {"name": name, **options}}
    training = {"rounds": 10, "updates": 5, "batch_size": 8, "learning_rate": 0.01}
    result = tiny.run(
        tmp_path,
        SEGMENTATION,
        overrides,
        sites=sites,
        training=training,
    )
    scores = result.metrics.query("step == 1 and site == 'all' and metric == 'iou'")
    iou = scores.set_index("class").value
    assert (iou[list(later.values())].mean() > 20) == (name != "finetune")
    assert iou["background"] > 65


def test_joint_pools_everything_at_one_site_in_one_step(tmp_path):
    pooled = tiny.run(tmp_path, SEGMENTATION, {"strategy.name": "joint"})
    federated = tiny.run(tmp_path, SEGMENTATION)
    assert set(pooled.metrics.step) == {0}
    assert senders(pooled, 0) == {"pooled"}

    def truth(result):
        rows = result.confusion.query("part == 'test'")
        return rows[rows.step == rows.step.max()].groupby("class")["count"].sum().to_dict()

    assert truth(pooled) == truth(federated)


def test_the_final_gmm_does_not_depend_on_the_order_of_arrival(tmp_path, fresh_cache):
    first = tiny.run(tmp_path / "first", CLASSIFICATION)
    sites = copy.deepcopy(dict(reversed(CLASSIFICATION["sites"].items())))
    sites["south"]["arrivals"] = [
        {"step": n, "classes": c} for n, c in enumerate(["keratosis", "nevus"])
    ]
    sites["north"]["arrivals"] = [{"step": 2, "classes": ["angioma", "melanoma", "nevus"]}]
    fresh_cache()
    second = tiny.run(tmp_path / "second", CLASSIFICATION, sites=sites, retain=True)
    assert (
        tiny.outputs(first.path)["model.safetensors"]
        == tiny.outputs(second.path)["model.safetensors"]
    )
    of_the_path = {"average_incremental": 0, "backward_transfer": 0}
    assert first.final | of_the_path == pytest.approx(second.final | of_the_path)
    assert len(tiny.model_of(first)["class:nevus/counts"]) == 2


def test_sampling_and_dropouts_are_seeded_and_recorded(tmp_path, fresh_cache):
    changes = {
        "sites": {"count": 6, "protocol": "3-1"},
        "participation": {"sample": 0.5, "dropout": 0.4},
        "strategy": {"name": "mib"},
        "training": {"rounds": 4, "updates": 1, "batch_size": 2},
    }
    result = tiny.run(tmp_path / "first", SEGMENTATION, **changes)
    absences, weights = result.absences, result.messages.query("kind == 'weights'")
    assert set(absences.query("reason == 'not sampled'").groupby(["step", "round"]).size()) == {3}
    assert 0 < (absences.reason == "dropped out").sum() < 24
    assert absences.merge(weights.rename(columns={"sender": "site"})).empty
    fresh_cache()
    again = tiny.run(tmp_path / "again", SEGMENTATION, **changes)
    assert tiny.outputs(again.path) == tiny.outputs(result.path)


def test_scoring_after_rounds_changes_no_model_and_shows_no_test_image(tmp_path, fresh_cache):
    plain = tiny.run(tmp_path / "plain", SEGMENTATION, {"training.rounds": 3})
    traced = tiny.run(tmp_path, SEGMENTATION, {"training.rounds": 3, "evaluation.every": 2})
    assert (
        tiny.outputs(plain.path)["model.safetensors"]
        == tiny.outputs(traced.path)["model.safetensors"]
    )
    assert plain.rounds.empty
    assert set(zip(traced.rounds.step, traced.rounds["round"], strict=True)) == {
        (0, 1),
        (1, 1),
        (2, 1),
    }
    scores = traced.messages.query("kind == 'evaluation' and receiver == 'server' and round == 1")
    assert set(scores.fields) == {"validation"}


def test_a_failed_site_fails_the_run(tmp_path, monkeypatch):
    train = SegmentationClient.train

    def fail_in_the_south(site, round_index, model):
        if (site.context.site, site.context.step.index) == ("south", 1):
            raise ZeroDivisionError("no luck")
        return train(site, round_index, model)

    monkeypatch.setattr(SegmentationClient, "train", fail_in_the_south)
    with pytest.raises(fedcss.RunError, match=r"site 'south' failed at step 1, round 0.*no luck"):
        tiny.run(tmp_path, SEGMENTATION)
    failed = fedcss.Result(tmp_path / "runs/tiny")
    assert failed.summary["status"] == "failed"
    assert not (failed.path / "model.safetensors").exists()


def test_the_resolved_scenario_repeats_the_run(tmp_path, fresh_cache):
    first = tiny.run(tmp_path, SEGMENTATION, {"seed": 4})
    fresh_cache()
    scenario = fedcss.load_scenario(first.path / "scenario.yaml")
    results = fedcss.run(scenario, tmp_path / "again", backend="serial", progress=False)
    assert tiny.outputs(results[0].path) == tiny.outputs(first.path)
    pd.testing.assert_frame_equal(results.metrics.drop(columns="run"), first.metrics)
    assert results.final.loc["tiny+seed=4", "miou"] == first.final["miou"]


def test_odd_names_stay_text(tmp_path):
    names = ["=1+1", "../Zürich [/red] <b>"]
    sites = dict(zip(names, CLASSIFICATION["sites"].values(), strict=True))
    path = tiny.write(tmp_path, CLASSIFICATION, sites=sites, name="../[bold]x")
    assert "[bold]x" in tiny.command("check", path).stdout
    result = tiny.run(tmp_path, CLASSIFICATION, sites=sites, name="../[bold]x")
    assert result.path.parent == tmp_path / "runs"
    assert set(result.metrics.site) == {"all", *names}
    with (result.path / "messages.csv").open(encoding="utf-8") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
