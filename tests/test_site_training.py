"""A site's own training keys act at that site alone, under every check and cache."""

import pytest
import tiny
import yaml

import fedcss
from fedcss.scenario.settings import Training
from fedcss.scenario.site_training import SiteTraining

BASE = tiny.CLASSIFICATION | {
    "data": {"format": "synthetic", "images": 90, "image_size": 32},
    "sites": {
        name: {"select": {"source": source}, "arrivals": [{"step": 0, "classes": ["nevus", one]}]}
        for name, source, one in (("north", "A", "melanoma"), ("St. Mary", "B", "angioma"))
    },
    "strategy": {"name": "finetune"},
    "training": {"rounds": 1, "updates": 2, "batch_size": 4},
}
PRIVATE = {"model": BASE["model"] | {"group_norm": "all"}}


def with_own(own, site="north", **changes):
    sites = BASE["sites"] | {site: BASE["sites"][site] | {"training": own}}
    return BASE | {"sites": sites} | changes


def uploads(result):
    paths = sorted((result.path / "private" / "record").glob("0-[01]-last.safetensors"))
    return [path.read_bytes() for path in paths]


def test_they_change_that_sites_upload_alone_even_with_step_0_in_the_cache(tmp_path):
    own = {"learning_rate": 0.01, "epochs": 1}
    plain = uploads(tiny.run(tmp_path / "plain", BASE))
    everywhere = tiny.run(tmp_path / "all", BASE, training={"rounds": 1, "batch_size": 4, **own})
    result = tiny.run(tmp_path / "own", with_own(own))
    assert uploads(result) == [uploads(everywhere)[0], plain[1]] and uploads(result) != plain
    assert result.scenario["sites"]["north"]["training"] == own
    bundle = fedcss.export(result, tmp_path / "bundle")
    assert fedcss.Result(bundle).scenario["sites"]["north"]["training"] == own
    with pytest.raises(fedcss.InputError, match=r"differs in sites\.north\.training\.epochs"):
        tiny.run(tmp_path / "own", with_own(own | {"epochs": 2}))


def test_they_win_over_the_scenarios_later_keys():
    common = Training(updates=5, later={"learning_rate": 0.5, "epochs": 2, "rounds": 3})
    own = SiteTraining(learning_rate=0.1, updates=7).over(common)
    assert [(t.learning_rate, t.updates, t.epochs, t.rounds) for t in map(own.at, (0, 1))] == [
        (0.1, 7, None, 10),
        (0.1, 7, None, 3),
    ]
    own = SiteTraining(later={"updates": 9}).over(common)
    assert [(t.updates, t.epochs) for t in map(own.at, (0, 1))] == [(5, None), (9, None)]


def test_a_site_with_more_updates_adds_more_noise_for_the_same_epsilon(tmp_path):
    privacy = {"dp": {"epsilon": 4, "sample_rate": 1}}
    result = tiny.run(tmp_path, with_own({"updates": 8}, privacy=privacy, **PRIVATE))
    spent = result.summary["privacy"]
    assert spent["epsilon"] == pytest.approx({"north": 4, "St. Mary": 4}, abs=1e-3)
    assert spent["site_noise_multipliers"] == {
        "north": pytest.approx(2 * spent["noise_multiplier"])
    }


@pytest.mark.parametrize(
    ("training", "changes", "message"),
    [
        ({"rounds": 10}, {}, r"Mary\.training\.rounds: all sites take part in the same rounds"),
        ({"encoder_rate_factor": 0}, {}, r"Mary\.training\.encoder_rate_factor: .* at all sites"),
        ({"batch": 8}, {}, r"Mary\.training\.batch: unknown key"),
        ({"views": 2}, {}, r"Mary\.training\.views: changes nothing"),
        ({"updates": 3}, {"strategy": {"name": "gmm"}, "training": {}}, "gmm trains no network"),
        ({"updates": 3}, {"strategy": {"name": "joint"}}, r"Mary\.training: changes nothing"),
        (
            {"epochs": 1},
            {"privacy": {"dp": {"noise_multiplier": 1}}, **PRIVATE},
            r"Mary\.training\.epochs: would make the number of updates depend",
        ),
        (
            {"updates": 500},
            {"privacy": {"dp": {"noise_multiplier": 3, "sample_rate": 1, "budget": 5}}, **PRIVATE},
            r"privacy\.dp\.budget: with sites\.St\. Mary\.training, a single upload",
        ),
    ],
)
def test_what_a_site_cannot_have_of_its_own_is_refused(tmp_path, training, changes, message):
    path = tmp_path / "study.yaml"
    path.write_text(yaml.safe_dump(with_own(training, "St. Mary", **changes)))
    with pytest.raises(fedcss.InputError, match=message) as caught:
        fedcss.check(path)
    assert len(caught.value.problems) == 1
