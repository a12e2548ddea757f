"""Differential privacy, secure aggregation and the ledger."""

import shutil

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import fedcss
from fedcss.engine.loop import Federation
from fedcss.method.statistics.base import moments_kind
from fedcss.privacy import accounting, addends, noise
from fedcss.privacy.dp_sgd import PrivateDescent
from fedcss.scenario.settings import DifferentialPrivacy

SKIN = tiny.CLASSIFICATION | {"sites": {"count": 3, "protocol": "3-2"}, "privacy": {"min_count": 5}}
FRAMES = tiny.SEGMENTATION | {
    "sites": {"count": 3, "protocol": "3-1"},
    "model": tiny.SEGMENTATION["model"] | {"group_norm": "all"},
    "strategy": {"name": "sure", "replay": {"generator": "exemplars", "per_class": 2}},
}
RIDGE = FRAMES | {
    "model": FRAMES["model"] | {"layers": 4},
    "strategy": {"name": "ridge", "features": 16},
    "privacy": {"min_count": 2},
}


def recorded(result, name):
    return load_file(result.path / "private" / "record" / f"{name}.safetensors")


@pytest.mark.parametrize(
    ("epsilon", "multiplier", "ceiling"),
    [
        (0.5, 7.0318, 0.015),
        (1, 3.7306, 0.020),
        (2, 1.9938, 0.034),
        (4, 1.0812, 0.081),
        (8, 0.6002, 0.255),
        (10, 0.4999, 0.372),
    ],
)
def test_the_gaussian_mechanism_is_calibrated_exactly(epsilon, multiplier, ceiling):
    assert accounting.noise_for(epsilon, 1, 1, 1e-5) == pytest.approx(multiplier, abs=1e-4)
    assert accounting.epsilon_spent(2 * multiplier, 1, 4, 1e-5) == pytest.approx(epsilon, rel=1e-3)
    assert accounting.highest_gaussian_rate(0.01, epsilon, 1e-5) == pytest.approx(ceiling, abs=1e-3)


@pytest.mark.parametrize(
    ("terms", "epsilon"),
    [((1.0, 0.01, 1000), 1.828), ((1.5, 0.05, 400), 3.360), ((3.7306, 1, 1), 1.0)],
)
def test_accounting_bounds_the_reference_values_closely(terms, epsilon):
    assert epsilon - 1e-3 <= accounting.epsilon_spent(*terms, 1e-5) <= epsilon + 0.015


def test_the_noise_on_each_field_adds_up_to_one_release():
    kind, zeros = moments_kind("squares"), torch.zeros(200_000).double()
    arrays = noise.noisy_sums(
        {f"class:a/{field}": zeros for field in kind.fields}, kind, 2.0, np.random.default_rng(0)
    )
    assert sum(array.std() ** -2 for array in arrays.values()) ** -0.5 == pytest.approx(
        2.0, rel=0.01
    )


@pytest.mark.parametrize(("base", "name"), [(SKIN, "gmm"), (SKIN, "lda"), (RIDGE, "ridge")])
def test_one_group_moves_each_field_by_at_most_one(tmp_path, monkeypatch, base, name):
    """The sensitivity that the noise assumes, on what the sites really compute."""
    from fedcss.engine import site

    seen, view_of = [], site.training_view
    monkeypatch.setattr(
        noise, "noisy_sums", lambda arrays, kind, *_: seen.append((kind, arrays)) or arrays
    )
    keys = {"strategy.name": name, "privacy.dp.epsilon": 4, "sites": {"count": 1}}
    tiny.run(tmp_path / "all", base, keys)

    def without_a_group(*arguments, **options):
        view = view_of(*arguments, **options)
        return view.take(
            [
                at
                for at, one in enumerate(view.examples)
                if one.item.group != view.examples[0].item.group
            ]
        )

    monkeypatch.setattr(site, "training_view", without_a_group)
    tiny.run(tmp_path / "fewer", base, keys)
    (kind, whole), (_, fewer) = seen
    for field in kind.fields:
        change = torch.cat(
            [(whole[n] - fewer[n]).double() for n in whole if kind.field_of(n) == field]
        )
        assert 0 < change.norm() <= 1 + 1e-4, field


@pytest.mark.parametrize("name", ["gmm", "ncm", "lda", "ridge"])
def test_every_statistics_strategy_spends_its_epsilon_once(tmp_path, name):
    result = tiny.run(
        tmp_path,
        SKIN,
        {
            "strategy.name": name,
            "privacy.dp.epsilon": 200,
            "data.split.public": 0.2,
            "model.whitening.components": 8,
        },
    )
    assert result.ledger.epsilon.tolist() == pytest.approx([200] * 6, rel=1e-6)
    assert result.final["mean_class_recall"] > 35
    assert result.summary["withheld"] is None
    assert not any(row["images"] for row in result.rows("arrivals"))


def test_noise_comes_from_a_private_key_and_not_from_the_seed(tmp_path):
    first, second = (tiny.run(tmp_path / n, SKIN, {"privacy.dp.epsilon": 4}) for n in "ab")
    assert (
        tiny.outputs(first.path)["model.safetensors"]
        != tiny.outputs(second.path)["model.safetensors"]
    )
    keys = [path.read_bytes() for path in first.path.glob("private/sites/*/noise.key")]
    public = b"".join(
        path.read_bytes() for path in first.path.rglob("*.*") if "private" not in path.parts
    )
    assert len(set(keys)) == 3 and not any(key in public for key in keys)


@pytest.mark.parametrize("unit", ["group", "site"])
def test_a_resumed_run_repeats_its_noise_and_spends_nothing_twice(tmp_path, monkeypatch, unit):
    dp = {"epsilon": 8, "unit": unit} | ({"sample_rate": 0.2} if unit == "group" else {})
    keys, publish = {"privacy.dp": dp}, Federation._publish

    def stop_in_step_1(federation, model):
        if len(federation.journal.entries) == 5:
            raise KeyboardInterrupt
        publish(federation, model)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Federation, "_publish", stop_in_step_1)
        tiny.run(tmp_path / "a", FRAMES, keys)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for path in tmp_path.glob(
        "b/runs/*/private/journal/*"
    ):  # The copy starts again, with the same keys.
        path.unlink()
    resumed, unbroken = (tiny.run(tmp_path / name, FRAMES, keys) for name in "ab")
    assert tiny.outputs(resumed.path) == tiny.outputs(unbroken.path)
    spent = resumed.ledger.query("site == 'site-1'").epsilon
    assert len(spent) == 4 and spent.is_monotonic_increasing and 7.8 < spent.iloc[-1] <= 8


def test_a_budget_stops_a_sites_releases(tmp_path):
    result = tiny.run(
        tmp_path, FRAMES, {"privacy.dp": {"noise_multiplier": 3, "sample_rate": 1, "budget": 3}}
    )
    assert result.ledger.epsilon.max() <= 3
    assert set(result.absences.reason) == {"privacy budget spent"}
    assert set(result.messages.query("kind == 'weights' and receiver == 'server'").step) == {0}


def test_dp_sgd_clips_each_unit_as_a_whole_and_adds_noise_even_to_nothing():
    weights, data = torch.zeros(4000, requires_grad=True), 10 * torch.eye(4000)[:3]
    optimizer = torch.optim.SGD([weights])

    def gradient(multiplier, units):
        mechanism = noise.Mechanism(DifferentialPrivacy(epsilon=1, clip=2), multiplier, "key")
        PrivateDescent(mechanism, mechanism.stream(), lambda at: (data[at] @ weights).mean(), 5)(
            optimizer, units
        )
        return 5 * weights.grad

    clipped = gradient(0, [torch.tensor([0, 1]), torch.tensor([2])])
    assert clipped[:3].tolist() == pytest.approx([2**0.5, 2**0.5, 2], rel=1e-4)
    assert gradient(3, []).std() == pytest.approx(3 * 2, rel=0.05)


def test_under_dp_replay_belongs_to_the_unit_of_its_source(tmp_path, monkeypatch):
    units, draw = [], PrivateDescent.draw
    monkeypatch.setattr(
        PrivateDescent, "draw", lambda self, found, n: units.append(found) or draw(self, found, n)
    )
    keys = {
        "privacy.dp": {"epsilon": 8, "replay_rate": 1},
        "sites.count": 1,
        "strategy.replay.sources_per_class": 1,
        "training.rounds": 1,
    }
    (plan,) = fedcss.check(tiny.run(tmp_path, FRAMES, keys).path / "scenario.yaml")
    first, second = (plan.arriving("site-1", step).examples for step in plan.steps)
    assert len(units[1]) == len({example.item.group for example in (*first, *second)})
    assert sum(map(len, units[1])) == len(second) + 2 * len(first)


def test_a_site_level_update_is_clipped_before_it_leaves(tmp_path):
    result = tiny.run(
        tmp_path,
        FRAMES,
        {"privacy.dp": {"epsilon": 8, "unit": "site", "clip": 0.001}, "training.rounds": 1},
    )
    before, upload = recorded(result, "0-model"), recorded(result, "1-0-last")
    change = [
        upload[name] - before[name]
        for name in before
        if name in upload and "classifier" not in name
    ]
    assert (
        upload["count"] == 1 and 0 < torch.cat([one.flatten() for one in change]).norm() <= 0.00101
    )


@given(
    st.lists(st.floats(-1e14, 1e14), min_size=1, max_size=20), st.sampled_from([2, 15, 16, 4095])
)
def test_digits_add_as_their_numbers_do(values, sites):
    arrays, shapes = (
        {"a": torch.tensor(values, dtype=torch.float64)},
        {"a": [len(values)], "b": [2]},
    )
    (piece,) = addends.pieces(shapes, sites)
    digits = piece.to_digits(arrays)
    assert np.abs(digits).max() <= 2 ** (piece.bits - 1) and sites * 2**piece.bits < 2**32
    total = addends.joined([piece.from_digits(sites * digits)], shapes)
    torch.testing.assert_close(total["a"] / sites, arrays["a"], rtol=1e-12, atol=1e-9)
    assert not total["b"].any()


WITH_BATCH_NORM = FRAMES | {
    "model": tiny.SEGMENTATION["model"],
    "sites": {"count": 3},
    "training": {"rounds": 1, "updates": 2},
}


@pytest.mark.parametrize(
    "base",
    [
        SKIN | {"strategy": {"name": "lda"}},
        SKIN | {"strategy": {"name": "gmm", "em_rounds": 1}},
        RIDGE,
        WITH_BATCH_NORM,
    ],
    ids=["lda", "em", "ridge", "weights"],
)
def test_secure_aggregation_gives_the_plain_sum_and_nothing_else(tmp_path, base):
    plain, secure = (
        tiny.run(tmp_path, base, {"privacy.secure_aggregation": on}) for on in (False, True)
    )
    torch.testing.assert_close(tiny.model_of(secure), tiny.model_of(plain), rtol=1e-4, atol=1e-5)
    sent = secure.messages.query("receiver == 'server'")
    assert set(sent.kind) == {"layout", "secure aggregation", "evaluation"}
    assert not sent.query("kind == 'layout'").bytes.any()
    assert {path.name.split("-")[1] for path in secure.path.glob("private/record/*-*-*")} == {"sum"}


def test_secure_aggregation_on_ray_with_dropouts_equals_the_serial_run(tmp_path):
    keys = {
        "privacy.secure_aggregation": True,
        "strategy.name": "ncm",
        "participation.dropout": 0.3,
        "sites.count": 4,
    }
    serial, on_ray = (
        tiny.run(tmp_path / backend, SKIN, keys, backend) for backend in ("serial", "ray")
    )
    assert len(serial.absences)
    assert tiny.outputs(on_ray.path) == tiny.outputs(serial.path)


DP, SECURE = {"privacy.dp.epsilon": 4}, {"privacy.secure_aggregation": True}


@pytest.mark.parametrize(
    ("base", "keys", "reason"),
    [
        (FRAMES, DP | {"model.group_norm": None}, "BatchNorm mixes images"),
        (FRAMES, DP | {"strategy.name": "plop"}, "thresholds come from all of a site's images"),
        (FRAMES, DP | {"training": {"epochs": 1}}, "depend on the private data"),
        (FRAMES, DP | {"strategy.name": "local"}, "models that sites keep"),
        (FRAMES, SECURE | {"aggregation.name": "median"}, "needs each site's weights"),
        (FRAMES, SECURE | {"sites.count": 1}, "needs 2 to"),
        (SKIN, DP | {"strategy.name": "icarl"}, "herding lets one image displace another"),
        (SKIN, DP | {"strategy.em_rounds": 3}, "without bound"),
        (SKIN, DP | {"privacy.dp.unit": "site"}, "no useful bound"),
        (SKIN, SECURE, "does not add"),
        (SKIN, {"privacy.dp.epsilon": "nan"}, "privacy.dp.epsilon"),
        (SKIN, {"privacy.dp.delta": 0.001}, "give either epsilon or noise_multiplier"),
    ],
)
def test_what_would_void_a_guarantee_is_refused_at_check(tmp_path, base, keys, reason):
    with pytest.raises(fedcss.InputError, match=reason):
        fedcss.check(tiny.write(tmp_path, base), keys)
