"""Where nothing leaks the audit finds nothing, and its intervals cover the truth."""

import json
import shutil

import numpy as np
import pytest
import tiny
import torch
from scipy import stats
from test_audit import audited, embedded

import fedcss
from fedcss.audit import candidates, matching, rates, statistics
from fedcss.audit.case import MembershipScore
from fedcss.data.source import Item
from fedcss.device import seeded


def covers(found, truth):
    return found["low"] <= truth <= found["high"]


def idle_verdicts(random, cells):
    """Scores that depend on the site, the class and the size of a group, but not on membership."""
    for number, (site, label, size, level, counts) in enumerate(cells):
        for member, count in zip((True, False), counts, strict=True):
            for group in (f"{number}-{member}-{at}" for at in range(count)):
                for at, score in enumerate(level - random.exponential(size=size)):
                    item = Item(f"{group}-{at}", group, (label,))
                    yield MembershipScore("test", site, label, item, member, score)


MIXES = {
    "classes": [("x", "easy", 1, 2, (60, 60)), ("x", "hard", 1, 0, (60, 15))],
    "sites": [("x", "a", 1, 2, (90, 20)), ("y", "a", 1, 0, (30, 40)), ("z", "a", 1, 9, (20, 0))],
    "group sizes": [("x", "a", 1, 0, (80, 20)), ("x", "a", 5, 1, (20, 40))],
}


@pytest.mark.parametrize("unit", ["group", "image"])
@pytest.mark.parametrize("mix", MIXES)
def test_an_uneven_mix_is_not_taken_for_a_leak(mix, unit):
    random = np.random.default_rng(0)
    samples = [
        matching.matched(matching.stratified(idle_verdicts(random, MIXES[mix]), unit))
        for _ in range(60)
    ]
    areas = [rates.area(*pair) for pair in samples]
    found = [rates.true_positive_rate(*pair, 0.1) for pair in samples]
    assert np.mean([one["value"] for one in areas]) == pytest.approx(0.5, abs=0.015)
    assert np.mean([one["value"] for one in found]) == pytest.approx(0.1, abs=0.025)
    assert sum(covers(one, 0.5) for one in areas) >= 55
    assert sum(covers(one, 0.1) for one in found) >= 55


@pytest.mark.parametrize(
    ("members", "others", "shift", "spread"),
    [(10, 10, 0, 1), (10, 10, 2.5, 1), (200, 20, 1, 0.2), (20, 200, 1, 3), (100, 100, 4, 1)],
)
def test_the_interval_of_the_auc_covers(members, others, shift, spread):
    random, truth = np.random.default_rng(0), stats.norm.cdf(shift / np.hypot(1, spread))
    found = (
        rates.area(random.normal(shift, spread, members), random.normal(size=others))
        for _ in range(300)
    )
    assert sum(covers(one, truth) for one in found) >= 0.93 * 300


def test_ten_against_ten_prove_no_certainty():
    found = rates.area(np.ones(10), np.zeros(10))
    assert found["value"] == found["high"] == 1 and 0.7 < found["low"] < 0.85
    assert covers(rates.area(np.ones(10), np.ones(10)), 0.5)


def test_tracing_covers_chance_though_non_members_are_each_others_references():
    random, folds, found = seeded(0), torch.arange(230) % statistics.FOLDS, []
    for _ in range(200):
        features, scores = torch.randn(230, 32, generator=random), torch.empty(230)
        unrelated = torch.randn(32, generator=random) / 200**0.5
        for fold in range(statistics.FOLDS):
            reference = features[200:][folds[200:] != fold]
            scores[folds == fold] = statistics.tracing(
                features[folds == fold], unrelated, 200, reference, torch.eye(32)
            )
        found.append(rates.area(scores[:200].numpy(), scores[200:].numpy(), reused=True))
    assert np.mean([one["value"] for one in found]) == pytest.approx(0.5, abs=0.015)
    assert sum(covers(one, 0.5) for one in found) >= 0.93 * 200


def test_the_limit_on_candidates_keeps_groups_whole():
    items = [Item(f"{g}-{at}", str(g), ("a",)) for g in range(400) for at in range(1 + g % 3)]
    drawn = candidates._drawn(items)
    groups = {item.group for item in drawn}
    assert len(groups) == candidates.MOST_GROUPS
    assert {item.id for item in drawn} == {item.id for item in items if item.group in groups}


def test_a_class_that_arrives_twice_counts_each_non_member_once(tmp_path):
    twice = [{"step": 0, "classes": ["nevus"]}, {"step": 1, "classes": ["nevus", "melanoma"]}]
    result = tiny.run(tmp_path, tiny.CLASSIFICATION, sites={"only": {"arrivals": twice}})
    apart, together = (
        audited(result, observer)["tests"]["tracing"]["by_class"]["nevus"]
        for observer in ("server", "holder")
    )
    assert apart["auc"] and 0 < apart["non_members"] <= together["non_members"]


def test_a_record_that_begins_at_a_later_step_gives_a_whole_audit_of_the_final_model(tmp_path):
    result = tiny.run(tmp_path, tiny.CLASSIFICATION)
    whole = audited(result, "holder")["tests"]["tracing"]
    (result.path / "audit.json").unlink()
    for path in result.path.glob("private/record/0-0-*"):
        path.unlink()
    found = fedcss.audit_run(result, progress=False)
    (holder,) = found["audits"]
    assert "no complete record" in found["remarks"][0]
    assert set(holder["tests"]["tracing"]["by_class"]) == set(result.summary["classes"])
    assert holder["tests"]["tracing"]["members"] == pytest.approx(whole["members"], rel=0.1)


def test_under_differential_privacy_no_public_file_counts_the_members(tmp_path):
    sizes, privacy = {"a": (137, 61), "b": (84, 52)}, {"dp": {"epsilon": 4}}
    result = embedded(tmp_path, sizes, 16, strategy={"name": "ncm"}, privacy=privacy)
    audited(result)
    public = audited(result, "holder")
    assert [one["observer"] for one in result.audit["audits"]] == ["server", "holder"]
    test = public["tests"]["tracing"]
    assert (test["members"], test["non_members"], test["by_class"]) == (None, None, {})
    assert "exposures" not in public and test["auc"]["value"] == round(test["auc"]["value"], 2)
    for path in (result.path / "audit.json", *result.path.glob("report-files/audit*.csv")):
        assert not any(str(count) in path.read_text("utf-8").split(",") for count in (221, 113))
    kept = json.loads((result.path / "private" / "audit.json").read_text("utf-8"))
    assert kept["audits"][0]["tests"]["tracing"]["members"] == 221


@pytest.mark.parametrize("content", ["", "{}", "[1]", '{"remarks": [], "audits": [{}]}'])
def test_a_damaged_audit_is_named_and_then_replaced(content, small_run, tmp_path):
    run = shutil.copytree(small_run.path, tmp_path / "runs" / "run")
    (run / "audit.json").write_text(content)
    for folder in (run, run.parent):
        with pytest.raises(fedcss.InputError, match=r"audit\.json: damaged"):
            fedcss.write_report(folder)
    assert small_run.name in (run.parent / "results.csv").read_text()
    assert audited(run, "holder")["tests"] == fedcss.Result(run).audit["audits"][0]["tests"]


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    return embedded(tmp_path_factory.mktemp("small"), {"a": (12, 6), "b": (12, 6)}, 4)
