"""Each sentence of statement.html, in a run that might make it false."""

import html
import json
import re
import shutil
from pathlib import Path

import cohort
import pytest
import tiny

import fedcss
from fedcss.report.traffic import Traffic

NO_IMAGE = "No message from a site held an image"
QUICK = {"rounds": 1, "updates": 1, "batch_size": 2}
POOLING = """
from fedcss.strategies.ncm import NCM


class Pooling(NCM):
    pooled = True
"""
TELLING = """
from fedcss.core.payloads import Kind
from fedcss.strategies.ncm import NCM


class Telling(NCM):
    uploads = (Kind("{kind}", {{"counts": "*/counts", "sums": "*/sums", "rows": "*/rows"}}),)

    def summary(self, features, weights, settings):
        return super().summary(features, weights, settings) | {{"rows": features[:1]}}
"""


def statement(result):
    page = (result.path / "statement.html").read_text("utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def rewritten(result, **summary):
    """The statement of the same run, had its summary been otherwise."""
    (result.path / "summary.json").write_text(json.dumps(result.summary | summary))
    fedcss.write_report(result.path)
    return statement(result)


def test_a_plain_run_says_what_was_sent_withheld_and_measured(tmp_path):
    result = cohort.run(tmp_path)
    text = statement(result)
    sent = result.messages.query("sender == 'north' and kind == 'moments'")
    assert f"north {len(sent)} ({sent.bytes.sum()} B)" in text
    for sentence in (NO_IMAGE, "No noise was added", "at least 10 groups (patients", "Nothing yet"):
        assert sentence in text
    assert "too small: rare at south." in text and "replay or exemplars" not in text
    assert "shared model to 3 of the sites" in text and "masked" not in text
    found = fedcss.audit_run(result, ["holder"], progress=False)["audits"][0]
    best = max(test["auc"]["value"] for test in found["tests"].values() if test["auc"])
    assert f"{best:.2f} (" in statement(result)
    deployed = rewritten(result, backend="superlink", grouped=None)
    assert "real SuperLink" in deployed and "simulation" not in deployed
    assert "10 groups (only images, if" in deployed


def test_a_plug_in_that_pools_is_not_said_to_keep_images_at_their_sites(tmp_path):
    (tmp_path / "mine.py").write_text(POOLING)
    result = cohort.run(tmp_path, strategy={"name": "mine.py"})
    assert "Every image left its site" in statement(result) and NO_IMAGE not in statement(result)
    earlier = {key: value for key, value in result.summary.items() if key != "pooled"}
    (result.path / "summary.json").write_text(json.dumps(earlier))
    assert "Every image left its site" in rewritten(result, format=1)


@pytest.mark.parametrize("kind", ["examples", "moments"])
def test_nothing_is_promised_of_what_a_plug_in_declares(tmp_path, kind):
    (tmp_path / "mine.py").write_text(TELLING.format(kind=kind))
    text = statement(cohort.run(tmp_path, strategy={"name": "mine.py"}))
    assert "only its code shows whether they hold images" in text and "counts, sums, rows" in text
    assert NO_IMAGE not in text and "only if at least" not in text
    assert ("images included" if kind == "examples" else "Filled by the plug-in") in text


@pytest.mark.parametrize(
    ("strategy", "said", "unsaid"),
    [
        ("joint", "Every image left its site", NO_IMAGE),
        ("local", "own model was saved in models/", "sent the shared model"),
        ("icarl", "let sites keep replay or exemplars", "only if at least"),
    ],
)
def test_strategies_that_train_networks(tmp_path, strategy, said, unsaid):
    data = tiny.CLASSIFICATION["data"] | {"images": 60}
    changes = {"data": data, "strategy": {"name": strategy}, "training": QUICK}
    text = statement(tiny.run(tmp_path, tiny.CLASSIFICATION, **changes))
    assert said in text and unsaid not in text
    assert ("had no threshold" in text) == (strategy != "local")


def test_a_secure_sum_is_described_by_those_who_added_to_it(tmp_path):
    secure = {"secure_aggregation": True, "min_count": 3}
    result = cohort.run(tmp_path, privacy=secure)
    text = statement(result)
    assert "over at least 3 sites" in text and "as only one site had it: rare." in text
    earlier = rewritten(result, format=1)
    assert "may have been one site's upload" in earlier and "over at least" not in earlier
    two = {site: cohort.SITES[site] for site in ("north", "east")}
    assert "each can find the other's" in statement(
        cohort.run(tmp_path / "two", privacy=secure, sites=two)
    )


def test_secure_aggregation_that_summed_nothing_is_not_said_to_have_hidden_anything(tmp_path):
    changes = {"privacy": {"secure_aggregation": True}, "participation": {"dropout": 1}}
    text = statement(cohort.run(tmp_path, **changes))
    assert (
        "no uploads were summed" in text and "No site released" in text and "masked and" not in text
    )


@pytest.mark.parametrize(("unit", "grouped"), [("group", True), ("image", True), ("group", False)])
def test_the_unit_of_privacy_is_the_one_that_the_data_allow(tmp_path, unit, grouped):
    result = cohort.run(tmp_path, grouped=grouped, privacy={"dp": {"epsilon": 8, "unit": unit}})
    text, patient = statement(result), grouped and unit == "group"
    claimed = float(re.search(r"at most ε = ([\d.]+)", text)[1])
    assert claimed - 0.01 < result.ledger.epsilon.max() <= claimed + 1e-6
    assert f"removing one {unit}." in text and ("of the images are such" in text) != grouped
    assert ("several images is protected less" in text) != patient
    assert "may have passed by chance" in text and "ε does not cover the evaluation" in text
    earlier = rewritten(result, format=1)
    assert "This is no guarantee" in earlier and "have differential privacy" not in earlier


def test_a_run_that_spent_nothing_is_not_given_a_guarantee_of_zero(tmp_path):
    changes = {"privacy": {"dp": {"epsilon": 8}}, "participation": {"dropout": 1}}
    text = statement(cohort.run(tmp_path, **changes))
    assert "no site spent any ε" in text and "ε = " not in text


def test_privacy_for_a_whole_site_and_a_budget_that_stops_one(tmp_path):
    changes = {
        "data": tiny.CLASSIFICATION["data"] | {"images": 60},
        "model": tiny.CLASSIFICATION["model"] | {"group_norm": "all"},
        "privacy": {"dp": {"noise_multiplier": 1, "budget": 5, "unit": "site"}},
    }
    result = tiny.run(
        tmp_path, tiny.CLASSIFICATION, strategy={"name": "finetune"}, training=QUICK, **changes
    )
    text = statement(result)
    assert "does not protect a site against the server" in text and "Sites added" not in text
    assert "budget stopped uploads from north (step 1)." in text
    assert Traffic(result).classes_never_released() == ["angioma"]


def test_a_run_of_the_first_release_is_not_said_to_have_counted_patients(tmp_path):
    path = shutil.copytree(Path(__file__).parent / "released" / "0.1.0", tmp_path / "run")
    fedcss.write_report(path)
    text = statement(fedcss.Result(path))
    assert NO_IMAGE in text and "10 groups (only images, if" in text and "north 2 (4.6 kB)" in text
