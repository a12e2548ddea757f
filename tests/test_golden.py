"""Against the original authors' code. Every shape and setting comes from the files."""

import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from fedcss.losses import distillation, pseudo_labels
from fedcss.losses.cross_entropy import cross_entropy_map
from fedcss.method.segmentation.batch import Batch
from fedcss.models.segmenter import Prediction
from fedcss.replay.gpnn import patches as gpnn
from fedcss.replay.singan.networks import Stack, gradient_penalty, refine
from fedcss.replay.singan.schedule import GanSchedule
from fedcss.scenario.timeline import Step
from fedcss.strategies.fbl import FBL, compensation
from fedcss.strategies.finetune import Finetune
from fedcss.strategies.ilt import ILT
from fedcss.strategies.lwf import LwF
from fedcss.strategies.mib import MiB
from fedcss.strategies.plop import PLOP
from fedcss.strategies.plop.labels import relabel_background
from fedcss.strategies.plop.pod import local_pod
from fedcss.strategies.rcil import RCIL, twins

FOLDER = Path(os.environ.get("FEDCSS_GOLDEN") or Path(__file__).parent / "golden")


def golden(name):
    with np.load(FOLDER / f"{name}.npz", allow_pickle=False) as file:
        return {key: torch.from_numpy(file[key]) for key in file}


def assert_matches(ours, theirs):
    scale = theirs.abs().max().item()
    torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=1e-6 * scale)


def gradient(loss, array):
    return torch.autograd.grad(loss, array, retain_graph=True)[0]


def batch_from(data, thresholds=None):
    """One site that labels all the new classes, with the stored arrays in place of networks."""
    old, total = int(data["n_old"]), int(data["n_total"])
    names = tuple(map(str, range(total)))

    def prediction(age):
        count = sum(key.startswith(f"feat_{age}_") for key in data)
        maps = [data[f"feat_{age}_{at}"].requires_grad_(age == "new") for at in range(count)]
        small = data.get(f"small_logits_{age}", torch.zeros(()))
        return Prediction(maps, small.requires_grad_(age == "new"))

    labels = data.get("labels", torch.zeros(1)).long()
    ends = np.cumsum(data.get("classes_per_step", [old, total - old])).tolist()
    steps = [
        Step(t, names[:low], names[low:high]) for t, (low, high) in enumerate(pairwise([0, *ends]))
    ]
    batch = Batch(
        tuple(steps),
        None,
        labels,
        (torch.arange(total) >= old).expand(len(labels), total),
        torch.zeros(len(labels), dtype=torch.bool),
        lambda _: prediction("new"),
        lambda _: prediction("old"),
        lambda logits: logits,
        None if thresholds is None else thresholds[None],
        activated=lambda maps: maps,  # The stored maps are those that the losses read.
    )
    if "logits_new" in data:
        vars(batch).update(
            logits=data["logits_new"].requires_grad_(), teacher_logits=data["logits_old"]
        )
    return batch


@pytest.mark.parametrize("name", ["ce", "unbiased_ce"])
def test_cross_entropies(name):
    data = golden("logit_losses")
    batch = batch_from(data)
    labels, background = batch.labels, batch.background
    if name == "unbiased_ce":  # The authors read every old label as background.
        labels, background = labels * (labels >= data["n_old"]), batch.unlabelled
    losses = cross_entropy_map(batch.logits, labels, background)
    assert_matches(losses, data[f"{name}_map"])
    assert_matches(gradient(losses.mean(), batch.logits), data[f"{name}_grad"])


def test_unbiased_distillation():
    data = golden("logit_losses")
    batch = batch_from(data)
    loss = distillation.unbiased_distillation(batch.logits, batch.teacher_logits)
    assert_matches(loss, data["unbiased_kd"])
    assert_matches(gradient(loss, batch.logits), data["unbiased_kd_grad"])


def test_plain_distillation():
    data = golden("logit_losses")
    batch = batch_from(data)
    losses = distillation.plain_distillation(batch.logits, batch.teacher_logits) / data["n_old"]
    assert_matches(losses, data["kd_map"])
    assert_matches(gradient(losses.mean(), batch.logits), data["kd_grad"])


def test_ilt_feature_distillation():
    data, features = golden("objectives"), golden("ilt_feature")
    batch = batch_from(data | {f"feat_{age}_3": features[f"feat_{age}"] for age in ("old", "new")})
    loss = ILT(name="ilt", feature_distillation=1).objective(batch) - LwF(name="lwf").objective(
        batch
    )
    assert_matches(loss, features["loss"])
    assert_matches(gradient(loss, batch.student.maps[3]), features["grad"])


@pytest.mark.parametrize("name", ["spatial", "channel"])
def test_rcil_distillation(name):
    data = golden("rcil_distill")
    batch = batch_from(data)
    loss = getattr(RCIL(name="rcil"), f"{name}_loss")(batch)
    assert_matches(loss, data[name])
    for at, maps in enumerate(batch.student.maps):
        assert_matches(gradient(loss, maps), data[f"{name}_grad_{at}"])


def test_rcil_merge():
    """The authors' norm has the gain |gamma| + eps. A bias before a norm is a shift of its mean."""
    data, model = golden("rcil_merge"), {}
    assert float(data["eps"]) == pytest.approx(twins.EPSILON)
    for theirs, ours in (("a", "keeper"), ("b", "learner")):
        model |= {
            f"x.{ours}.0.weight": data[f"{theirs}_kernel"],
            f"x.{ours}.1.weight": data[f"{theirs}_gamma"].abs() + data["eps"],
            f"x.{ours}.1.bias": data[f"{theirs}_beta"],
            f"x.{ours}.1.running_mean": data[f"{theirs}_mean"] - data.get(f"{theirs}_conv_bias", 0),
            f"x.{ours}.1.running_var": data[f"{theirs}_var"],
        }
    merged = twins.merge_twins(model)
    assert_matches(merged["x.keeper.0.weight"], data["merged_kernel"])
    assert_matches(merged["x.keeper.1.bias"], data["merged_bias"])


@pytest.mark.parametrize("history", ["s1", "s2"])
def test_fbl(history):
    data = golden("fbl")
    batch = batch_from(
        data | {"classes_per_step": data[f"{history}_classes_per_step"]}, data["thresholds"]
    )
    method = FBL(name="fbl", pod=0)
    labels, _ = method.pseudo_labels(batch)
    assert torch.equal(labels, data["pseudo_labels"].long())
    weights = compensation.pixel_weights(
        batch.logits, labels, [len(s.classes) for s in batch.steps]
    )
    assert_matches(weights[labels != 255], data[f"{history}_pixel_weight"][labels != 255])
    loss = method.objective(batch)
    assert_matches(loss, data[f"{history}_total"])
    assert_matches(gradient(loss, batch.logits), data[f"{history}_grad"])


@pytest.mark.parametrize(("name", "alpha"), [("inf", float("inf")), ("0p005", 0.005)])
def test_gpnn_pass(name, alpha):
    data = golden("gpnn_step")
    ours = gpnn.replace_patches(data["query"], data["key"], data["value"], alpha)
    assert_matches(ours, data[f"out_alpha_{name}"])


def test_balanced_start():
    data = golden("mib_init")
    old, total = int(data["n_old"]), int(data["n_total"])
    background = torch.cat([data["weight_old"][0], data["bias_old"][:1]])
    row = distillation.balanced_start(background, total - old)
    for index in (0, *range(old, total)):
        assert_matches(row, torch.cat([data["weight"][index], data["bias"][index, None]]))


def test_local_pod():
    data = golden("plop_pod")
    batch = batch_from(data)
    pairs = zip(batch.student.maps, batch.teacher.maps, strict=True)
    distances = torch.stack([local_pod(*pair) for pair in pairs])
    assert_matches(distances, data["layer_distance"][:-1])
    loss = PLOP(name="plop").pod_loss(batch)
    assert_matches(loss, data["pod"])
    assert_matches(gradient(loss, batch.student.small_logits), data["pod_grad_logits"])
    for at, maps in enumerate(batch.student.maps):
        assert_matches(gradient(loss, maps), data[f"pod_grad_{at}"])


@pytest.mark.parametrize("case", ["given", "code"])
def test_pseudo_labels(case):
    data = golden("plop_pseudo")
    batch = batch_from(data, data[f"{case}_thresholds"])
    uncertainty = pseudo_labels.uncertainty(batch.teacher_logits, int(data["n_total"]))
    assert_matches(uncertainty, data["uncertainty"])
    labels, factor = relabel_background(
        batch.labels, batch.teacher_logits, batch.calibration[0], batch.labelled
    )
    assert torch.equal(labels, data[f"{case}_labels"].long())
    assert_matches(factor, data[f"{case}_factor"])
    loss = PLOP(name="plop", pod=0).objective(batch)
    assert_matches(loss, data[f"{case}_loss"])
    assert_matches(gradient(loss, batch.logits), data[f"{case}_grad"])


def test_thresholds_are_true_medians_however_often_the_data_repeat():
    data = golden("plop_thresholds")
    logits, labels, total = data["logits_old"], data["labels"], int(data["n_total"])
    uncertainty = pseudo_labels.uncertainty(logits, total)
    medians = [uncertainty[(labels == 0) & (logits.argmax(1) == c)].median() for c in range(total)]
    expected = torch.stack(medians).nan_to_num().clamp_min(1e-3)
    for repeats in data["repeats"].tolist():
        found = pseudo_labels.uncertainty_thresholds([(logits, labels)] * repeats, total, [0.5])[0]
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("ft", Finetune),
        ("lwf", LwF),
        ("ilt", ILT),
        ("mib", MiB),
        ("plop", PLOP),
        ("rcil", RCIL),
        ("fbl", FBL),
    ],
)
def test_whole_objectives(name, method):
    data = golden("objectives")
    batch = batch_from(data, data["thresholds"])
    loss = method(name=name).objective(batch)
    assert_matches(loss, data[name])
    assert_matches(gradient(loss, batch.logits), data[f"{name}_grad"])


def test_singan_pyramid():
    data = golden("singan_pyramid")
    for at, (height, width, size) in enumerate(data["height_width_maxsize"].tolist()):
        sizes = GanSchedule(size=size).sizes(height, width)
        assert [list(one) for one in sizes] == data[f"singan_sizes_{at}"].tolist()


def test_singan_networks():
    data = golden("singan_nets")

    def stack(net):
        weights = {"bias": data[f"{net}_conv4_b"]}
        weights |= {f"kernel{at}": data[f"{net}_conv{at}_w"] for at in range(5)}
        weights |= {f"gain{at}": data[f"{net}_bn{at}_w"] for at in range(4)}
        weights |= {f"shift{at}": data[f"{net}_bn{at}_b"] for at in range(4)}
        return Stack({name: array[None] for name, array in weights.items()}, torch.float64)

    fake = refine(stack("g"), data["prev"], data["noise_amp"] * data["noise"])
    assert_matches(fake, data["fake"])
    assert_matches(stack("d")(data["real"]), data["critic_real"])
    penalty = gradient_penalty(stack("d"), data["real"], fake, data["mix"])
    assert_matches(penalty[0], data["gradient_penalty"])
