"""A withdrawal equals the run without that site, and no privacy that was spent comes back."""

import json
import shutil

import pytest
import tiny
import torch
from lives import (
    NETWORK,
    SEGMENTATION,
    STATISTICS,
    command,
    differing,
    files_of,
    first_steps,
    go_on,
    hospitals,
    places_in,
    requests_during,
    site,
    withdraw,
    without,
)
from safetensors.torch import load_file

import fedcss
from fedcss.engine.ledger import Ledger
from fedcss.privacy.accounting import Terms, epsilon_spent
from fedcss.scenario.settings import DifferentialPrivacy

PRIVATE = STATISTICS | {
    "strategy": {"name": "ncm"},
    "privacy": {"min_count": 1, "dp": {"noise_multiplier": 0.5}},
}


def files_naming(word, folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {p.name for p in files if word.encode() in p.read_bytes() or word in p.name}


def test_statistics_are_joined_again_without_any_training(tmp_path):
    base = STATISTICS | {"evaluation": {"groups": {"rare": ["keratosis"]}}}
    original = tiny.run(tmp_path, base)
    before = files_of(original.path)
    result, asked = requests_during(lambda: withdraw(original, "south", tmp_path / "less"))
    assert {action for action, _ in asked} == {"evaluate"}
    sites = {
        "latecomer": site("C", (1, "angioma nevus")),
        "north": site("A", (0, "nevus melanoma"), (1, "angioma")),
    }
    assert not differing(result, tiny.run(tmp_path / "without", STATISTICS, sites=sites))
    assert files_naming("south", result.path) <= {"summary.json", "report.html", "statement.html"}
    assert withdraw(original, "south", result.path).final == result.final
    for name, out, message in [
        ("sooth", tmp_path / "other", "did you mean 'south'"),
        ("north", result.path, "not an empty folder"),
        ("north", original.path / "inside", "which must stay"),
    ]:
        with pytest.raises(fedcss.InputError, match=message):
            withdraw(original, name, out)
    assert files_of(original.path) == before


def test_weights_are_trained_again_from_the_sites_first_step(tmp_path):
    base = SEGMENTATION | {"sites": SEGMENTATION["sites"] | {"south": site("B", (2, "bleeding"))}}
    base["sites"]["latecomer"] = site("C", (1, "tumour ulcer"))
    base["sites"]["north"] = site("A", (0, "polyp ulcer"), (1, "tumour"))
    original, costs, out = tiny.run(tmp_path, base), [], tmp_path / "less"
    before = files_of(original.path)
    with pytest.raises(fedcss.RunError, match="not confirmed"):
        withdraw(original, "latecomer", out, confirm=costs.append)
    assert "steps 1 to 2 must be trained again: 2 rounds" in costs[0].text and not out.exists()
    line = ("withdraw", original.path, "--site", "latecomer", "--out", out)
    ended, asked = requests_during(lambda: command(*line))
    assert ended.exit_code == 0 and costs[0].text in ended.stderr
    assert {action for action, step in asked if step == 0} == {"evaluate"}
    assert not differing(fedcss.Result(out), tiny.run(tmp_path / "b", without(base, "latecomer")))
    assert files_naming("latecomer", out) <= {"summary.json", "report.html", "statement.html"}
    assert files_of(original.path) == before


def test_sites_that_share_one_pool_never_get_the_withdrawn_images(tmp_path):
    sites = {"count": 3, "classes": ["nevus", "angioma"]}
    original = tiny.run(tmp_path, STATISTICS, sites=sites)
    result = withdraw(original, "site-2", tmp_path / "less")
    theirs = {image: place for image, place in places_in(original).items() if place[0] != "site-2"}
    assert places_in(result) == theirs and result.summary["origins"][0]["kept_split"]
    later = {"step": 1, "classes": ["melanoma"]}
    listed = result.scenario["sites"].items()
    sites = {name: keys | {"arrivals": [*keys["arrivals"], later]} for name, keys in listed}
    longer = go_on(tmp_path / "then", STATISTICS | {"sites": sites}, result)
    assert places_in(longer) == theirs and longer.score("melanoma", "recall") > 0


def test_the_model_needs_no_image_and_the_scores_only_the_other_sites(tmp_path):
    base = hospitals(data := tmp_path / "data", {"west": 15, "east": 15})
    original, expected = tiny.run(tmp_path, base), tiny.run(tmp_path / "b", without(base, "east"))
    shutil.rmtree(data / "east")
    scored = withdraw(original, "east", tmp_path / "scored")
    assert not differing(scored, expected)
    assert fedcss.audit_run(scored, ["holder"], progress=False)["audits"]
    shutil.move(data / "west", tmp_path / "away")
    bare = withdraw(original, "east", tmp_path / "bare")
    assert (bare.summary["status"], bare.final, len(bare.metrics)) == ("unscored", {}, 0)
    assert (
        tiny.outputs(bare.path)["model.safetensors"]
        == tiny.outputs(expected.path)["model.safetensors"]
    )
    bundle = fedcss.export(bare, tmp_path / "bundle")
    assert fedcss.predict(bundle, tmp_path / "away" / "west-0-0.png", tmp_path / "guess").is_file()


def test_stored_noisy_sums_cost_nothing_and_repeated_rounds_are_charged(tmp_path):
    original = tiny.run(tmp_path / "sums", PRIVATE)
    result = withdraw(original, "latecomer", tmp_path / "sums" / "less")
    assert (
        result.summary["privacy"]["epsilon"].items()
        < original.summary["privacy"]["epsilon"].items()
    )

    def spent(uploads):
        return pytest.approx(epsilon_spent(2, 1, uploads, 1e-5))

    dp = {"noise_multiplier": 2, "unit": "site", "budget": epsilon_spent(2, 1, 4, 1e-5) + 0.01}
    model = NETWORK["model"] | {"group_norm": "all"}
    sites = {
        name: site(s, (0, "nevus"), (1, "melanoma")) for name, s in zip("abc", "ABC", strict=True)
    }
    original = tiny.run(tmp_path, NETWORK, privacy={"dp": dp}, model=model, sites=sites)
    line = ("withdraw", original.path, "--site", "c", "--out", tmp_path / "less")
    assert "pass --yes" in (refused := command(*line)).stderr and refused.exit_code == 2
    assert command(*line, "--yes").exit_code == 0
    assert fedcss.Result(tmp_path / "less").summary["privacy"]["epsilon"] == {
        "a": spent(4),
        "b": spent(4),
    }
    statements = (path / "statement.html" for path in (original.path, tmp_path / "less"))
    assert ["counts both sendings" in one.read_text("utf-8") for one in statements] == [False, True]
    last = withdraw(tmp_path / "less", "b", tmp_path / "least")
    assert last.absences.reason.tolist() == ["privacy budget spent"] * 2
    assert last.summary["privacy"]["epsilon"] == {"a": spent(4)}


def test_the_very_same_release_is_free_and_any_other_gets_new_noise(tmp_path):
    def upload(result, name):
        return load_file(result.path / "private" / "record" / f"{name}.safetensors")

    def alike(one, other):
        return one.keys() == other.keys() and all(torch.equal(one[n], other[n]) for n in one)

    base = PRIVATE | {"evaluation": {"every": 1}}  # This makes a withdrawal ask the sites again.
    original = tiny.run(tmp_path, base)
    result = withdraw(original, "latecomer", tmp_path / "less")
    assert alike(upload(result, "2-0-0"), upload(original, "2-1-0"))
    assert (
        result.summary["privacy"]["epsilon"].items()
        < original.summary["privacy"]["epsilon"].items()
    )

    shorter = tiny.run(tmp_path / "shorter", first_steps(PRIVATE, 2))
    forks = [go_on(tmp_path / name, PRIVATE, shorter) for name in ("one", "other")]
    assert alike(*(upload(fork, "0-1-0") for fork in forks))
    assert not alike(*(upload(fork, "2-1-0") for fork in forks))
    assert forks[0].summary["privacy"] == original.summary["privacy"]


def test_a_unit_is_paid_for_again_after_an_abandoned_upload(tmp_path):
    terms = Terms(DifferentialPrivacy(noise_multiplier=2), 1, 1)

    def spend(ledger, step):
        with ledger.opened():
            return ledger.spend(ledger.charge(step, 0, 1, f"{ledger.run} {step}"), "upload")

    first, heir = Ledger(tmp_path / "0-a", terms), Ledger(tmp_path / "1-a", terms)
    assert [spend(first, step) for step in (0, 1)] == [terms.epsilon(1)] * 2
    first.hand_down(heir, {0: 0})
    assert [spend(heir, step) for step in (2, 3)] == [epsilon_spent(2, 1, 2, 1e-5)] * 2
    assert len(json.loads((tmp_path / "0-a" / "ledger.json").read_text())) == 2


def test_an_epsilon_is_not_spread_over_more_steps_after_the_fact(tmp_path):
    base = NETWORK | {"model": NETWORK["model"] | {"group_norm": "all"}}
    base |= {"privacy": {"dp": {"epsilon": 4, "unit": "site"}}}
    original = tiny.run(tmp_path / "shorter", first_steps(base, 1))
    noise = original.summary["privacy"]["noise_multiplier"]
    with pytest.raises(
        fedcss.InputError, match=f"set epsilon to null and noise_multiplier to {noise}"
    ):
        go_on(tmp_path, first_steps(base, 2), original)
    keys = {"privacy.dp.epsilon": None, "privacy.dp.noise_multiplier": noise}
    longer = go_on(tmp_path, first_steps(base, 2), original, keys)
    assert longer.summary["privacy"]["epsilon"]["south"] == pytest.approx(
        epsilon_spent(noise, 1, 2, 1e-5)
    )
