"""Statistics that add: any partition and any order of arrival give the pooled model."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import fedcss
from fedcss.core.payloads import by_class
from fedcss.device import seeded
from fedcss.metrics import calibration
from fedcss.stats import mixtures, moments
from fedcss.stats.whitening import fit_whitening, whiten

CLASSES = {
    "classification": ["nevus", "melanoma", "keratosis", "carcinoma", "angioma"],
    "segmentation": ["polyp", "ulcer", "bleeding", "tumour"],
}
CASES = [("classification", name) for name in ("ncm", "lda", "ridge")] + [("segmentation", "ridge")]


def statistics_run(folder, task, strategy, sites, **changes):
    return tiny.run(
        Path(folder),
        tiny.CLASSIFICATION,
        task=task,
        data={"format": "synthetic", "images": 90, "image_size": 32},
        model=tiny.CLASSIFICATION["model"] | {"layers": 4},
        strategy=strategy,
        sites=sites,
        **{"privacy": {"min_count": 1}} | changes,
    )


@st.composite
def federations(draw, classes):
    """Up to three sites of any sizes, at each of which every class arrives, at any step."""
    sizes = draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))
    steps = [[draw(st.integers(0, 2)) for _ in classes] for _ in sizes]
    numbers = sorted({step for site in steps for step in site})
    return {
        f"s{at}": {
            "share": size / sum(sizes),
            "arrivals": [
                {"step": numbers.index(step), "classes": [name]}
                for name, step in zip(classes, steps[at], strict=True)
            ],
        }
        for at, size in enumerate(sizes)
    }


@pytest.mark.parametrize(("task", "name"), CASES)
def test_any_partition_and_order_gives_the_pooled_model(tmp_path, task, name):
    strategy = {"name": name} | ({"features": 48} if task == "segmentation" else {})
    pooled = statistics_run(tmp_path, task, strategy, {"count": 1})
    expected = tiny.model_of(pooled)

    @settings(max_examples=4)
    @given(federations(CLASSES[task]))
    def check(sites):
        with tempfile.TemporaryDirectory() as folder:
            result = statistics_run(folder, task, strategy, sites)
            torch.testing.assert_close(tiny.model_of(result), expected, rtol=1e-4, atol=1e-6)
            assert result.final[result.headline] == pytest.approx(
                pooled.final[result.headline], abs=0.05
            )

    check()


def test_federated_em_equals_em_on_the_pooled_images(tmp_path):
    strategy = {"name": "gmm", "em_rounds": 3, "learn_weights": True}
    one, three = (
        statistics_run(tmp_path / str(n), "classification", strategy, {"count": n}) for n in (1, 3)
    )
    torch.testing.assert_close(tiny.model_of(three), tiny.model_of(one), rtol=1e-4, atol=1e-6)
    assert set(by_class(tiny.model_of(one))["class:nevus"]) == {
        "means",
        "stds",
        "weights",
        "counts",
    }


def test_a_round_of_federated_em_is_an_iteration_of_the_batched_fit():
    features = torch.randn(50, 6, generator=seeded(0)).double() ** 3
    estimate = mixtures.starting_mixtures(
        moments.moments(features, torch.ones(50), ["squares"]), 2, 1e-3
    )
    for _ in range(3):
        estimate = mixtures.maximisation(
            mixtures.expectation(features, estimate, 1), estimate, 1e-3, True
        )
    batched = mixtures.fit_mixtures(
        features, 2, 1e-3, learn_weights=True, iterations=3, tolerance=0
    )
    torch.testing.assert_close(tuple(estimate), tuple(batched), rtol=1e-5, atol=1e-6)


def test_ridge_leaves_a_withheld_lesion_out_of_the_background(tmp_path):
    strategy, sites = {"name": "ridge", "features": 16}, {"count": 1}
    whole = statistics_run(
        tmp_path / "a", "segmentation", strategy, sites, privacy={"min_count": 3}
    )
    everything = by_class(tiny.model_of(whole))
    result = statistics_run(
        tmp_path / "b", "segmentation", strategy, sites, privacy={"min_count": 13}
    )
    rest = by_class(tiny.model_of(result))
    assert "class:all" in rest and len(rest) < len(everything)

    def background(sums):
        return 2 * sums["class:all"]["sums"] - sum(one["sums"] for one in sums.values())

    torch.testing.assert_close(background(rest), background(everything))


def blobs(sizes, width=12):
    return [
        torch.randn(size, width, generator=seeded(size)).double() + at
        for at, size in enumerate(sizes)
    ]


def summed(classes):
    return [moments.moments(one, torch.ones(len(one)), ["products"]) for one in classes]


def test_ridge_is_scikit_learns_with_balanced_weights():
    classes = blobs((60, 9, 20))
    features, labels = torch.cat(classes), np.repeat(range(3), (60, 9, 20))
    weights = 1 / np.bincount(labels)[labels] / 3
    alpha = 0.1 * (weights @ features.square().numpy()).mean()
    expected = Ridge(alpha).fit(features, np.eye(3)[labels], weights).predict(features)
    np.testing.assert_allclose(
        moments.ridge(summed(classes), 1, 0.1)(features), expected, atol=1e-5
    )


def test_lda_is_the_textbook_rule():
    classes = blobs((60, 30, 20))
    features, means = torch.cat(classes), torch.stack([one.mean(0) for one in classes])
    precision = torch.stack([one.T.cov(correction=0) for one in classes]).mean(0).inverse()
    expected = features @ precision @ means.T - (means @ precision * means).sum(1) / 2
    ours = moments.discriminant(summed(classes), balance=1, shrinkage=1e-9, correction=0)(features)
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-3)


def test_a_whitening_decorrelates():
    features = torch.randn(500, 8, generator=seeded(0)) @ torch.randn(8, 8, generator=seeded(1))
    whitening = fit_whitening(features, 4)
    correlations = ((features - whitening["mean"]) @ whitening["matrix"]).T.corrcoef()
    torch.testing.assert_close(correlations, torch.eye(4), atol=1e-4, rtol=0)
    torch.testing.assert_close(whiten(features, whitening).norm(dim=1), torch.ones(500))


def test_a_whitening_from_pretrain_is_the_one_that_a_run_fits_and_changes_no_field(tmp_path):
    path, public = tiny.write(tmp_path, tiny.CLASSIFICATION), {"data.split.public": 0.2}
    file = fedcss.pretrain(
        path, tmp_path / "w.safetensors", whitening=16, overrides=public, progress=False
    )
    own, given = (
        tiny.run(tmp_path, tiny.CLASSIFICATION, public | {"model.whitening": keys})
        for keys in ({"components": 16}, {"file": file})
    )
    torch.testing.assert_close(tiny.model_of(own), tiny.model_of(given), rtol=1e-3, atol=1e-3)
    assert set(own.messages.query("receiver == 'server' and kind != 'evaluation'").fields) == {
        "means stds counts"
    }
    (plan,) = fedcss.check(path, public)
    held = {
        item.group
        for one in plan.client_data.values()
        for part in one.items.values()
        for item in part
    }
    assert plan.public and not held & {item.group for item in plan.public}
    with pytest.raises(fedcss.InputError, match="not a whitening for this backbone"):
        tiny.run(tmp_path, tiny.CLASSIFICATION, {"model.whitening.file": file, "model.layers": 2})


def test_pretrain_makes_an_extractor_that_beats_the_untrained_one(tmp_path):
    public = tiny.write(
        tmp_path / "public",
        tiny.CLASSIFICATION,
        training={"rounds": 1, "updates": 80, "learning_rate": 0.005},
    )
    file = fedcss.pretrain(
        public, tmp_path / "x.safetensors", overrides={"data.seed": 1}, progress=False
    )
    trained = tiny.run(
        tmp_path,
        tiny.CLASSIFICATION,
        name="trained",
        model={"backbone": str(file), "architecture": "test_resnet"},
    )
    assert (
        trained.final["mean_class_recall"]
        > tiny.run(tmp_path, tiny.CLASSIFICATION).final["mean_class_recall"]
    )


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(8000, 4))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(1)
    validation, test = (
        calibration.reliability(100 * logits[half::2], truth[half::2]) for half in (0, 1)
    )
    best = calibration.best_temperature(validation)
    assert calibration.TEMPERATURES[best] == pytest.approx(100)
    assert (
        calibration.calibration_error(test, best)
        < 3
        < 25
        < calibration.calibration_error(test, calibration.PLAIN)
    )
