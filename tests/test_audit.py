"""The audit and its controls."""

import json

import numpy as np
import pytest
import tiny
import torch
from scipy import linalg

import fedcss
from fedcss.audit import perceptual, rates, statistics
from fedcss.device import seeded


def embedded(folder, sizes, width=256, **changes):
    """Random features, in which nothing but membership tells a member from any other."""
    folder.mkdir(exist_ok=True)
    rows = [
        (label, part)
        for label, (train, test) in sizes.items()
        for part in ["train"] * train + ["test"] * test
    ]
    np.save(folder / "e.npy", np.random.default_rng(0).normal(size=(len(rows), width)))
    (folder / "list.csv").write_text(
        "image,label,split\n" + "".join(f"{at},{c},{part}\n" for at, (c, part) in enumerate(rows))
    )
    data = {
        "format": "manifest",
        "manifest": "list.csv",
        "embeddings": "e.npy",
        "split": {"validation": 0},
    }
    return tiny.run(folder, tiny.CLASSIFICATION, data=data, model={}, sites={"count": 1}, **changes)


def audited(result, observer="server", **options):
    return fedcss.audit_run(result, [observer], backend="serial", progress=False, **options)[
        "audits"
    ][-1]


@pytest.mark.parametrize(("members", "expected"), [(20, 0.997), (100, 0.475), (1000, 0.054)])
def test_tracing_has_the_power_that_theory_predicts(members, expected):
    random, reference = seeded(members), torch.zeros(10**5, 1).expand(-1, 512)
    inside, outside = [], []
    for _ in range(3000 // members):
        features = torch.randn(members + max(members, 40), 512, generator=random)
        scores = statistics.tracing(
            features, features[:members].mean(0), members, reference[:4096], torch.eye(512)
        )
        inside.append(scores[:members])
        outside.append(scores[members:])
    found = rates.true_positive_rate(torch.cat(inside).numpy(), torch.cat(outside).numpy(), 0.01)
    assert found["low"] - 0.02 <= expected <= found["high"] + 0.02


def test_no_rate_is_given_that_the_sample_cannot_support():
    members = np.ones(50)
    for rate, enough in ((0.1, 29), (0.01, 299), (0.001, 2995)):
        assert rates.true_positive_rate(members, np.zeros(enough - 1), rate) is None
        assert rates.true_positive_rate(members, np.zeros(enough), rate)["value"] == 1


def test_intervals_cover_the_true_rate():
    random = np.random.default_rng(0)
    found = [
        rates.true_positive_rate(random.random(100), random.random(400), 0.1) for _ in range(100)
    ]
    assert sum(one["low"] <= 0.1 <= one["high"] for one in found) >= 95


def test_mixtures_leak_membership_and_shuffled_membership_gives_chance(tmp_path):
    found = audited(embedded(tmp_path, {"a": (100, 300), "b": (100, 300)}))
    assert set(found["tests"]) == {"tracing", "mixture likelihood ratio"}
    for test in found["tests"].values():
        assert test["auc"]["low"] > 0.7
        assert test["shuffled_auc"]["low"] < 0.5 < test["shuffled_auc"]["high"]
        assert test["tpr"]["0.01"] and test["tpr"]["0.001"] is None
    assert found["exposures"]["on_one_or_two_images"] == 0


def test_a_class_of_one_image_leaks_completely_unless_it_is_withheld(tmp_path):
    sizes = {"rare": (1, 300), "common": (50, 50)}
    found = audited(embedded(tmp_path / "a", sizes, privacy={"min_count": 1}), "holder")
    assert found["tests"]["tracing"]["by_class"]["rare"]["tpr"]["0.01"]["value"] == 1
    assert (
        found["exposures"]["fewest_groups"] == 1
        and found["exposures"]["on_one_or_two_images"] >= 256
    )
    assert "rare" not in audited(embedded(tmp_path / "b", sizes))["tests"]["tracing"]["by_class"]


def test_a_second_moment_gives_its_members_away_and_noise_keeps_every_test_under_its_ceiling(
    tmp_path,
):
    sizes, strategy = dict.fromkeys("abcd", (100, 200)), {"name": "lda"}
    assert (
        audited(embedded(tmp_path / "a", sizes, strategy=strategy))["tests"]["column space"]["auc"][
            "value"
        ]
        == 1
    )
    found = audited(
        embedded(tmp_path / "b", sizes, strategy=strategy, privacy={"dp": {"epsilon": 2}})
    )
    assert found["ceiling"]["0.01"] == pytest.approx(0.034, abs=1e-3) and len(found["tests"]) == 2
    for test in found["tests"].values():
        assert test["least_epsilon"] < 2
        assert all(tpr["low"] <= found["ceiling"][rate] for rate, tpr in test["tpr"].items() if tpr)


def test_noise_that_the_server_adds_is_no_ceiling_for_the_server(tmp_path):
    keys = {"data.images": 60, "training": {"rounds": 1, "updates": 1}, "model.group_norm": "all"}
    keys |= {"strategy.name": "finetune", "privacy.dp": {"epsilon": 2, "unit": "site"}}
    result = tiny.run(tmp_path, tiny.CLASSIFICATION, keys)
    audits = fedcss.audit_run(result, references=False, progress=False)["audits"]
    covered = {one["observer"] for one in audits if one["ceiling"]}
    assert covered == {"site", "holder"}


def test_a_network_that_memorises_is_found_out(tmp_path):
    """The labels are random, so the network can only learn its images by heart."""
    from PIL import Image

    for number, pixels in enumerate(
        np.random.default_rng(0).integers(256, size=(80, 2, 2, 3), dtype=np.uint8)
    ):
        (folder := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    result = tiny.run(
        tmp_path,
        tiny.CLASSIFICATION,
        data={"format": "folders", "root": "data", "image_size": 32, "split": {"test": 0.4}},
        sites={"count": 1},
        strategy={"name": "finetune"},
        training={"rounds": 1, "updates": 100, "learning_rate": 0.005, "smallest_crop": 1},
    )
    found = audited(result)["tests"]
    assert set(found) == {"loss threshold, step 0", "reference models, step 0"}
    assert all(test["auc"]["value"] > 0.62 for test in found.values())


def test_replay_is_audited_against_other_patients_and_no_image_is_named(tmp_path):
    result = tiny.run(tmp_path, tiny.SEGMENTATION, {"strategy.replay.iterations": 20})
    found = fedcss.audit_run(result, references=False, progress=False)
    assert [one["observer"] for one in found["audits"]] == ["server", "site", "holder"]
    assert "loss threshold, step 2: sources of replay" in found["audits"][2]["tests"]
    rows = {row["kind"]: row for row in found["copying"]}
    assert rows["generators"]["psnr"] > rows["other patients"]["psnr"] + 3
    assert rows["samples"]["source_retrieved"] > rows["other patients"]["source_retrieved"]
    assert result.audit == json.loads(json.dumps(found))
    for path in (path for path in result.path.rglob("*.*") if "private" not in path.parts):
        assert b"segmentation-0" not in path.read_bytes() and b"case-0" not in path.read_bytes()
    assert "sources of replay" in (result.path / "report.html").read_text()


def test_under_secure_aggregation_the_server_isolates_only_sums(tmp_path):
    base = tiny.CLASSIFICATION | {"sites": {"count": 3}, "strategy": {"name": "ncm"}}
    plain, secure = (
        audited(tiny.run(tmp_path, base, {"privacy.secure_aggregation": on}))["exposures"]
        for on in (False, True)
    )
    assert (plain["isolated_statistics"], secure["isolated_statistics"]) == (15, 5)
    assert secure["fewest_groups"] > 2 * plain["fewest_groups"]


def test_the_frechet_distance_is_the_textbook_one():
    first, second = torch.randn(2, 5, 200, generator=seeded(0)).double() ** 3
    ours, theirs = first.cov().numpy(), second.cov().numpy()
    expected = (first.mean(1) - second.mean(1)).square().sum() + np.trace(
        ours + theirs - 2 * linalg.sqrtm(ours @ theirs)
    )
    assert perceptual.frechet_distance(first, second) == pytest.approx(float(expected.real))


def test_a_measure_whose_weights_are_missing_is_reported_and_not_replaced(monkeypatch):
    import lpips
    import torchvision

    def unreachable(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(
        perceptual, "INCEPTION", perceptual.INCEPTION.model_copy(update={"pretrained": False})
    )
    alexnet = torchvision.models.alexnet
    monkeypatch.setattr(lpips.pretrained_networks.tv, "alexnet", unreachable)
    measures, missing = perceptual.load_measures()
    assert list(measures) == ["sifid"] and "LPIPS is not measured" in missing[0]
    monkeypatch.setattr(lpips.pretrained_networks.tv, "alexnet", lambda **_: alexnet())
    picture, other = torch.rand(2, 3, 64, 64, generator=seeded(0))
    assert perceptual.load_lpips()(picture, picture) == 0 < perceptual.load_lpips()(picture, other)
