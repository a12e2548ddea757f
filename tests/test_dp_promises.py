"""Attempts to break what differential privacy and the gate promise."""

from pathlib import Path

import pytest
import tiny
import torch
import vectors

import fedcss
from fedcss.core.payloads import Payload
from fedcss.engine import loop, site
from fedcss.engine.gate import Gate, GateError
from fedcss.engine.messages import Request
from fedcss.method.weights import augmentation
from fedcss.privacy import dp_sgd, noise
from fedcss.privacy.accounting import epsilon_spent

FRAMES = tiny.SEGMENTATION | {
    "data": {"format": "synthetic", "images": 40, "image_size": 32},
    "sites": {"count": 1, "protocol": "3-1"},
    "model": tiny.SEGMENTATION["model"] | {"group_norm": "all"},
    "strategy": {"name": "mib"},
    "training": {"rounds": 1, "updates": 1, "batch_size": 2},
}


def remove_a_unit(monkeypatch, unit):
    """From here on, the first image or group that a site has at step 0 never arrives."""
    view_of = site.training_view

    def name(example):
        return example.item.group if unit == "group" else example.item.id

    def without(source, client_data, step, **options):
        gone = name(view_of(source, client_data, 0, **options).examples[0])
        view = view_of(source, client_data, step, **options)
        return view.take([at for at, one in enumerate(view.examples) if name(one) != gone])

    monkeypatch.setattr(site, "training_view", without)


def patients_with_two_classes(folder, name):
    """Each patient has three images of one class, and three of another that arrives later."""
    held = {("x", label): vectors.cloud(n, 12) for n, label in enumerate("ab")}
    groups = dict.fromkeys(held, (0, 1, 2, 3) * 3)
    base = vectors.scenario(folder, held, groups=groups, steps={"b": 1}, strategy={"name": name})
    table = folder / "list.csv"
    table.write_text(table.read_text().replace("train,x-b-", "train,x-a-"))
    return base


@pytest.mark.parametrize("unit", ["image", "group"])
@pytest.mark.parametrize("name", ["gmm", "ncm", "lda", "patches"])
def test_all_of_a_runs_sums_are_as_private_as_its_ledger_says(tmp_path, monkeypatch, name, unit):
    """One unit moves them by at most as many standard deviations as the epsilon stands for."""
    base = patients_with_two_classes(tmp_path, name)
    if name == "patches":
        model, strategy = FRAMES["model"] | {"layers": 4}, {"name": "ridge", "features": 8}
        base = FRAMES | {"model": model, "strategy": strategy}
    seen, keys = [], {"privacy.dp": {"epsilon": 4, "unit": unit}}

    def in_deviations(arrays, kind, multiplier, _random):
        stds = {n: noise.noise_std(kind, kind.field_of(n), multiplier) for n in arrays}
        seen.append(torch.cat([arrays[n].double() / stds[n] for n in sorted(arrays)]))
        return arrays

    monkeypatch.setattr(noise, "noisy_sums", in_deviations)
    result = tiny.run(tmp_path / "all", base, keys)
    remove_a_unit(monkeypatch, unit)
    tiny.run(tmp_path / "fewer", base, keys)
    whole, fewer = torch.cat(seen).chunk(2)
    distance = (whole - fewer).norm().item()
    assert 0.5 < epsilon_spent(1 / distance, 1, 1, 1e-5) <= result.ledger.epsilon.max() + 1e-4


@pytest.mark.parametrize("unit", ["image", "group"])
def test_one_unit_with_its_replay_moves_a_gradient_by_at_most_the_clip(tmp_path, monkeypatch, unit):
    """The model is held still and the views are whole, so that only the unit differs."""
    sums, counts, release = [], [], Gate.release
    monkeypatch.setattr(augmentation, "random_views", lambda n, *_: augmentation.whole_views(n))
    monkeypatch.setattr(dp_sgd, "noisy", lambda a, *_: sums.append(a.flatten().clone()) or 0 * a)

    def spy(*arguments):
        released = release(*arguments)
        counts.extend(a.item() for name, a in released.arrays.items() if name == "count")
        return released

    monkeypatch.setattr(Gate, "release", spy)
    dp = {"epsilon": 4, "unit": unit, "sample_rate": 1, "replay_rate": 1, "clip": 0.01}
    keys = {
        "data.images": 16,
        "privacy.dp": dp,
        "strategy.replay": {"generator": "exemplars", "per_class": 3, "sources_per_class": 1},
        "training": FRAMES["training"] | {"weight_decay": 0, "dice_weight": 1, "focal_gamma": 2},
    }
    tiny.run(tmp_path / "all", FRAMES, keys)
    remove_a_unit(monkeypatch, unit)
    tiny.run(tmp_path / "fewer", FRAMES, keys)
    half = len(sums) // 2
    changes = [whole - fewer for whole, fewer in zip(sums[:half], sums[half:], strict=True)]
    for step in (changes[: half // 2], changes[half // 2 :]):
        assert 0.009 < torch.cat(step).norm() <= 0.01001
    assert counts == [1] * 4


def gate_for(tmp_path, overrides):
    (plan,) = fedcss.check(tiny.write(tmp_path, FRAMES), overrides)
    request = Request("site-1", 0, Path(), "train", 0, 0, None, Path())
    model = {"head.weight": torch.zeros(2), "head.running_mean": torch.zeros(2)}
    return Gate(plan.scenario), request, plan.steps[0], model


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_the_gate_refuses_what_is_not_finite_at_both_ends(tmp_path, value):
    gate, request, step, model = gate_for(tmp_path, {})
    payload = Payload("weights", {"head.weight": torch.tensor([1, value])})
    with pytest.raises(GateError, match="not finite"):
        gate.release(request, step, payload, model, None)
    with pytest.raises(GateError, match="not finite"):
        gate.receive(request, payload, model)


def test_under_dp_the_gate_lets_out_nothing_that_lacks_noise(tmp_path):
    gate, request, step, model = gate_for(tmp_path, {"privacy.dp.epsilon": 4})
    mechanism = noise.Mechanism(gate.privacy.dp, 1, "key")

    def release(name):
        payload = Payload("weights", {name: torch.ones(2), "count": torch.tensor(37)})
        return gate.release(request, step, payload, model, mechanism).arrays

    with pytest.raises(GateError, match="has added no noise"):
        release("head.weight")
    mechanism.stream()
    assert release("head.weight")["count"] == 1
    with pytest.raises(GateError, match="BatchNorm statistics"):
        release("head.running_mean")
    mechanism.stream()
    with pytest.raises(GateError, match="same noise twice"):
        release("head.weight")


@pytest.mark.parametrize(("secure", "factor"), [(False, 1), (True, 2)])
def test_a_site_without_images_changes_neither_the_servers_noise_nor_the_ledger(
    tmp_path, monkeypatch, secure, factor
):
    """If it leaves the other site alone in a secure sum, both changes are gone from the model."""
    multipliers, noisy_mean = [], loop.noisy_mean

    def spy(uploads, model, places, mechanism, random):
        multipliers.append(mechanism.noise_multiplier)
        return noisy_mean(uploads, model, places, mechanism, random)

    monkeypatch.setattr(loop, "noisy_mean", spy)
    first, second = ({"step": n, "classes": [c]} for n, c in enumerate(("polyp", "ulcer")))
    sites = {"x": [first, second], "y": [first]}
    result = tiny.run(
        tmp_path,
        FRAMES,
        {"training.encoder_rate_factor": 0},
        sites={name: {"share": 0.5, "arrivals": arrivals} for name, arrivals in sites.items()},
        privacy={
            "dp": {"noise_multiplier": 3, "unit": "site", "budget": 9},
            "secure_aggregation": secure,
        },
    )
    assert multipliers == [3 * factor] * 2
    assert result.ledger.groupby("step").site.nunique().tolist() == [2, 2]
