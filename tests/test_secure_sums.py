"""A secure sum is never one site's upload, has no limit of size, and is recorded as it happened."""

import numpy as np
import pytest
import tiny
import torch
import vectors
from safetensors.torch import load_file

import fedcss
from fedcss.core.payloads import WEIGHTS, Payload, by_class
from fedcss.engine.ledger import Ledger
from fedcss.engine.site import SiteHost
from fedcss.method.classification.client import ClassificationClient
from fedcss.privacy import addends
from fedcss.runtime import secagg

SECURE = {"secure_aggregation": True}
LONE_B = {
    **{(site, "a"): vectors.cloud(n, 12) for n, site in enumerate("xyz")},
    ("x", "b"): vectors.cloud(3, 12),
    ("y", "b"): vectors.cloud(4, 9),
}


def rows(result, table):
    return [tuple(row.values()) for row in result.rows(table)]


def sums_seen(result):
    return {path.stem: load_file(path) for path in result.path.glob("private/record/*-sum-*")}


@pytest.mark.parametrize("strategy", [{"name": "lda"}, {"name": "gmm", "em_rounds": 1}], ids=str)
def test_a_class_that_min_count_leaves_to_one_site_is_withheld(tmp_path, strategy):
    base = vectors.scenario(tmp_path, LONE_B, privacy=SECURE, strategy=strategy)
    (plan,) = fedcss.check(tiny.write(tmp_path, base))
    assert any("only x contributes to 'b'" in remark for remark in plan.remarks)
    result = tiny.run(tmp_path, base)
    for arrays in (tiny.model_of(result), *sums_seen(result).values()):
        assert set(by_class(arrays)) == {"class:a"}
    assert rows(result, "withheld") == [("0", "0", "all", "b", "only one site")]
    assert rows(result, "releases")[0] == ("0", "0", "all", "moments", "3", "none", "groups")


def test_uploads_in_the_clear_are_recorded_with_what_was_withheld(tmp_path):
    result = tiny.run(tmp_path, vectors.scenario(tmp_path, LONE_B))
    assert rows(result, "withheld") == [("0", "0", "y", "b", "too few groups")]
    assert rows(result, "releases") == [
        ("0", "0", site, "moments", "1", "none", "groups") for site in "xyz"
    ]


def test_a_site_whose_budget_is_spent_hides_nobody(tmp_path, monkeypatch):
    monkeypatch.setattr(Ledger, "affords", lambda ledger, _: ledger.run.endswith("x"))
    privacy = SECURE | {"min_count": 1, "dp": {"epsilon": 200}}
    result = tiny.run(tmp_path, vectors.scenario(tmp_path, LONE_B, privacy=privacy))
    assert not sums_seen(result) and not rows(result, "releases")


@pytest.mark.parametrize("privacy", [SECURE | {"min_count": 1}, {"min_count": 3}], ids=str)
def test_the_rounds_of_federated_em_sum_the_same_sites(tmp_path, privacy):
    """Or the difference of two rounds' sums would be those of a site that dropped out."""
    held = {(site, "a"): vectors.cloud(n, 4 + n) for n, site in enumerate("wxyz")}
    keys = {"strategy": {"name": "gmm", "em_rounds": 2}, "participation": {"sample": 0.5}}
    result = tiny.run(tmp_path, vectors.scenario(tmp_path, held, privacy=privacy, **keys))
    assert len(result.absences) == 6 and result.absences.site.nunique() == 2


def network(sites, **keys):
    arrivals = {
        name: {
            "share": 1 / len(sites),
            "arrivals": [{"step": step, "classes": [c]} for step, c in enumerate(classes)],
        }
        for name, classes in sites.items()
    }
    return tiny.CLASSIFICATION | {
        "data": {"format": "synthetic", "images": 90, "image_size": 32},
        "sites": arrivals,
        "strategy": {"name": "lwf"},
        "training": {"rounds": 1, "updates": 1, "batch_size": 2, "encoder_rate_factor": 0},
        "privacy": SECURE,
        **keys,
    }


def test_the_weights_of_the_only_site_with_images_are_withheld(tmp_path):
    base = network({"x": ["nevus", "melanoma"], "y": ["nevus"], "z": ["nevus"]})
    (plan,) = fedcss.check(tiny.write(tmp_path, base))
    assert any("step 1: only x has images" in remark for remark in plan.remarks)
    result = tiny.run(tmp_path, base)
    assert "1-sum-last" not in sums_seen(result)
    assert ("1", "0", "all", "melanoma", "only one site") in rows(result, "withheld")


def pretend_training(monkeypatch, change):
    """Each site uploads what `change` makes of its name and the model's floating-point arrays."""

    def train(site, _round, model):
        arrays = {name: a for name, a in model.items() if "normalise" not in name and a.ndim}
        return Payload(WEIGHTS.name, change(site.context.site, arrays))

    monkeypatch.setattr(ClassificationClient, "train", train)


TRAINED = network(
    {"x": ["nevus"], "y": ["nevus"], "z": ["nevus"]}, training={"rounds": 1, "updates": 1}
)


def test_each_array_needs_two_sites_that_have_changed_it_and_have_weight(
    tmp_path, monkeypatch, fresh_cache
):
    def change(site, model):
        moved = {name: array + 1 for name, array in model.items()}
        if site == "y":  # It sends no row, and its BatchNorm statistics as they were.
            moved |= {name: array for name, array in model.items() if ".running_" in name}
            del moved["classifier.class:nevus"]
        return moved | {"count": torch.tensor(0 if site == "z" else 5)}

    pretend_training(monkeypatch, change)
    result = tiny.run(tmp_path, TRAINED)
    (seen,) = sums_seen(result).values()
    assert len(seen) > 5 and not any("running" in name or "classifier" in name for name in seen)
    assert [row[3] for row in rows(result, "withheld")] == ["", "nevus"]
    assert rows(result, "releases") == [("0", "0", "all", "weights", "2", "none", "nothing")]


def test_large_sites_and_long_uploads_are_summed_in_short_messages(
    tmp_path, monkeypatch, fresh_cache
):
    def change(_site, model):
        return {n: torch.full_like(a, 3e3) for n, a in model.items()} | {
            "count": torch.tensor(10**6)
        }

    pretend_training(monkeypatch, change)
    monkeypatch.setattr(addends, "MOST_NUMBERS", 100_000)
    result = tiny.run(tmp_path, TRAINED)
    (seen,) = sums_seen(result).values()
    assert seen.pop("count") == 3 * 10**6 and sum(a.numel() for a in seen.values()) > 200_000
    assert all((array == 3e3).all() for array in seen.values())
    assert result.messages.query("kind == 'secure aggregation'").bytes.max() < 25 * 100_000


def test_ridge_keeps_a_lone_lesion_out_of_the_background(tmp_path):
    def run(name, classes, **privacy):
        sites = {
            site: {"share": 0.5, "arrivals": [{"step": 0, "classes": own}]}
            for site, own in {"x": classes, "y": ["polyp"]}.items()
        }
        keys = {"sites": sites, "privacy": {"min_count": 1} | privacy}
        keys["strategy"] = {"name": "ridge", "features": 8}
        keys["model"] = tiny.SEGMENTATION["model"] | {"layers": 4}
        return by_class(tiny.model_of(tiny.run(tmp_path / name, tiny.SEGMENTATION, **keys)))

    plain, secure = run("plain", ["polyp", "ulcer"]), run("secure", ["polyp", "ulcer"], **SECURE)
    assert set(secure) == {"class:all", "class:polyp"}
    expected = plain["class:all"]["sums"] - plain["class:ulcer"]["sums"]
    torch.testing.assert_close(secure["class:all"]["sums"], expected)


def test_masks_are_new_in_every_pass_and_never_used_twice(tmp_path, monkeypatch):
    masked, repeats, answer = [], [], SiteHost.answer

    def twice(host, request):
        reply = answer(host, request)
        if request.action == "mask" and "collect_masked_vectors" in load_file(request.upload):
            masked.append(request.upload.read_bytes())
            repeats.append(answer(host, request))
        return reply

    monkeypatch.setattr(SiteHost, "answer", twice)
    base = vectors.scenario(tmp_path, LONE_B, privacy=SECURE)
    for out in "ab":
        tiny.run(tmp_path / out, base)
    assert len(set(masked)) == len(masked) == 12 and all(one.problems for one in repeats)


def test_the_masks_rest_on_the_whole_seed(monkeypatch):
    seed = bytes(range(32))
    swapped = seed[4:8] + seed[:4] + seed[8:]  # The same, if folded to 32 bits.
    first, second = (secagg.draw_masks(one, 2**32, [(), (999,)])[1] for one in (seed, swapped))
    assert (first != second).all() and first.mean() == pytest.approx(2**31, rel=0.1)
    seeds, draw, states = [], secagg.draw_masks, dict.fromkeys(range(2), b"")
    monkeypatch.setattr(secagg, "draw_masks", lambda *a: seeds.append(a[0]) or draw(*a))

    def exchange(_stage, messages):
        replies = {}
        for client_index, one in messages.items():
            replies[client_index], states[client_index] = secagg.answer(
                client_index, one, states[client_index], vector
            )
        return replies

    def vector(_order):
        return np.array([-(2.0**29), 1, 2.0**29])

    assert secagg.total([0, 1], "", exchange).tolist() == [-(2**30), 2, 2**30]
    assert len(seeds) == 6
