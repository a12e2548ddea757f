"""Sites that are scored without taking part, and classes under other names."""

import numpy as np
import pytest
import tiny
from pictures_on_disk import Study, scene, shot, told

import fedcss
from fedcss.data.view import scoring_view

FOUR_SOURCES = {"data.sources": 4}
WEST = {"role": "external", "select": {"source": "D"}}
QUICK = {"rounds": 1, "updates": 2, "batch_size": 4}


def with_west(base):
    """It is listed first, where it would take another site's client index."""
    return base | {"sites": {"west": WEST, **base["sites"]}}


def counted(result, site, step):
    table = result.confusion.query("site == @site and part == 'test' and step == @step")
    return table.groupby("class")["count"].sum().to_dict()


@pytest.mark.parametrize(
    "changes",
    [
        {"strategy": {"name": "gmm"}, "participation": {"dropout": 0.3}},
        {"strategy": {"name": "finetune"}, "training": QUICK, "evaluation": {"every": 1}},
        {"strategy": {"name": "finetune"}, "training": QUICK, "aggregation": {"name": "fedbn"}},
        {"strategy": {"name": "local"}, "training": QUICK},
        {"strategy": {"name": "joint"}, "training": QUICK},
    ],
    ids=["gmm", "finetune", "fedbn", "local", "joint"],
)
def test_an_external_site_is_scored_on_all_its_images_and_changes_nothing_else(tmp_path, changes):
    base, overrides = tiny.CLASSIFICATION | changes, FOUR_SOURCES | {"data.images": 400}
    plain = tiny.run(tmp_path / "plain", base, overrides)
    result = tiny.run(tmp_path / "more", with_west(base), overrides)
    ours, theirs = tiny.outputs(result.path), tiny.outputs(plain.path)
    for name in ours.keys() - {"metrics.csv", "confusion.csv", "messages.csv"}:
        assert ours[name] == theirs[name], name
    for table in ("metrics", "confusion", "arrivals"):
        assert [row for row in result.rows(table) if row["site"] != "west"] == plain.rows(table)
    assert (result.final, result.summary["external"]) == (plain.final, ["west"])
    assert result.identity["test_digest"] == plain.identity["test_digest"]
    assert counted(result, "west", result.steps[-1]) == dict.fromkeys(result.summary["classes"], 20)
    assert all((step, "west", "all", "accuracy") in result.scores for step in result.steps)
    messages = result.messages.query("sender == 'west' or receiver == 'west'")
    assert set(messages.kind) == {"evaluation"}


def test_without_a_global_model_an_outsider_gets_that_of_the_largest_site_present(tmp_path):
    base = with_west(tiny.SEGMENTATION | {"strategy": {"name": "local"}, "training": QUICK})
    result = tiny.run(tmp_path, base, FOUR_SOURCES)
    (plan,) = fedcss.check(result.path / "scenario.yaml")
    sizes = {
        site: len({name for one in held.deliveries for name in one.items})
        for site, held in plan.client_data.items()
    }
    lender = max(("north", "east"), key=sizes.get)  # South has left by the last step.
    assert told(plan, f"{lender} at step 2")
    lent = result.messages.query("step == 2 and fields == 'model' and receiver == 'server'")
    assert list(lent.sender) == [lender]

    classes = plan.steps[-1].classes
    model = tiny.load_file(result.path / "models" / f"{lender}.safetensors")
    view = scoring_view(plan.source, plan.scored_only["west"], "test", classes)
    predictor = plan.scenario.strategy.predictor(plan.scenario, model, classes)
    guesses = np.concatenate([scores.argmax(1) for scores in predictor.scores(view)])
    table = result.confusion.query("site == 'west' and step == 2")
    expected = dict(zip(classes, np.bincount(guesses.ravel(), minlength=5).tolist(), strict=True))
    assert (
        dict.fromkeys(classes, 0) | table.groupby("predicted")["count"].sum().to_dict() == expected
    )


def test_joint_is_scored_at_each_site_on_the_images_that_a_federation_tests_there(tmp_path):
    joint = tiny.run(tmp_path, tiny.CLASSIFICATION, strategy={"name": "joint"}, training=QUICK)
    federated = tiny.run(tmp_path / "federated", tiny.CLASSIFICATION)
    assert set(joint.metrics.site) == {"all", "north", "south"}
    for site in ("north", "south"):
        assert counted(joint, site, 0) == counted(federated, site, 1)


def test_a_site_is_made_external_by_one_override_and_may_take_a_share(tmp_path):
    path = tiny.write(tmp_path, tiny.SEGMENTATION)
    (plan,) = fedcss.check(path, {"sites.north.role": "external", "data.split.public": 0.2})
    assert (plan.scored, plan.external) == (("south", "east", "north"), ("north",))
    assert (len(plan.scored_only["north"].items["test"]), plan.unheld) == (32, 0)
    assert "A" not in {item.columns["source"] for item in plan.public}

    member = {"share": 0.5, "arrivals": [{"step": 0, "classes": ["nevus", "melanoma"]}]}
    sites = {"one": member, "out": {"role": "external", "share": 0.25}}
    (alone,) = fedcss.check(tiny.write(tmp_path, tiny.CLASSIFICATION, sites={"one": member}))
    (both,) = fedcss.check(tiny.write(tmp_path, tiny.CLASSIFICATION, sites=sites))
    assert both.client_data == alone.client_data
    assert len(both.scored_only["out"].items["test"]) == pytest.approx(150, abs=4)


@pytest.mark.parametrize(
    ("west", "message"),
    [
        (WEST | {"select": {"source": "A"}}, "claim the same images"),
        (WEST | {"arrivals": [{"step": 0, "classes": "nevus"}]}, "arrivals: changes nothing"),
        (WEST | {"data": {"rename": {"mole": "nevus"}}}, "rename: unknown class 'mole'"),
        (WEST | {"share": 0}, "sites.west: this external site holds no image"),
    ],
)
def test_an_external_site_that_cannot_be_meant_is_refused(tmp_path, west, message):
    sites = tiny.CLASSIFICATION["sites"] | {"west": west}
    with pytest.raises(fedcss.InputError, match=message):
        fedcss.check(tiny.write(tmp_path, tiny.CLASSIFICATION, sites=sites), FOUR_SOURCES)


@pytest.mark.parametrize("role", [{}, {"role": "External"}])
@pytest.mark.parametrize("base", [tiny.SEGMENTATION, tiny.CLASSIFICATION])
def test_a_site_without_its_role_is_told_what_it_lacks(base, role):
    sites = base["sites"] | {"west": {"select": WEST["select"], **role}}
    with pytest.raises(fedcss.InputError, match="at least one arrival, or `role: external`"):
        fedcss.check(base | {"sites": sites}, FOUR_SOURCES)


def test_leaks_are_taken_from_the_external_site_and_never_from_training(tmp_path):
    inside, outside = Study(tmp_path / "in", 30), Study(tmp_path / "out", 10, first=100)
    inside.add("shot.png", shot(50, 0))
    outside.add("shot-again.png", shot(50, 1))
    outside.add("copy.png", scene(2))
    outside.add("saved-again.jpg", scene(4))
    member = {"one": {"arrivals": [{"step": 0, "classes": ["a", "b"]}]}}

    def check(**keys):
        return inside.check(
            sites=member | {"out": {"role": "external", "data": outside.data() | keys}}
        )

    def names(plan):
        return {item.id for item in plan.scored_only["out"].items["test"]}

    with pytest.raises(fedcss.InputError, match=r"sites.out.data.duplicates: .*copy.png is a copy"):
        check()
    dropped, kept = check(duplicates="drop"), check(duplicates="keep")
    assert names(dropped) == {f"out/{number}" for number in range(100, 110)}
    assert told(dropped, "has seen: 3, all left out")
    assert len(names(kept)) == 13
    assert told(kept, "has seen: 3, kept, which flatters")
    assert dropped.client_data == kept.client_data == inside.check(sites=member).client_data


def test_a_patient_of_a_training_site_is_not_scored_at_an_external_one(tmp_path):
    study = Study(tmp_path)
    for number in range(30):
        site, patient = "in" if number < 20 else "out", 0 if number == 29 else number
        study.add(f"{number}.png", scene(number), "ab"[number % 2], site=site, group=f"p{patient}")
    sites = {"in": {"arrivals": [{"step": 0, "classes": ["a", "b"]}]}, "out": {"role": "external"}}
    plan = study.check(sites=sites)
    assert {item.id for item in plan.scored_only["out"].items["test"]} == {*map(str, range(20, 29))}
    assert told(plan, "29.png is of the same group as")


def test_renaming_merges_classes_and_keeps_what_lies_on_top(tmp_path):
    def label_maps(rename, classes):
        site = {"arrivals": [{"step": 0, "classes": classes}]}
        base = tiny.SEGMENTATION | {"strategy": {"name": "ridge"}, "sites": {"one": site}}
        (plan,) = fedcss.check(tiny.write(tmp_path, base), {"data.rename": rename})
        held = plan.client_data["one"]
        views = [scoring_view(plan.source, held, part, tuple(classes)) for part in held.items]
        return {
            one.item.id: (image, labels)
            for view in views
            for one, image, labels in zip(
                view.examples, view.images(), view.label_maps(["background", *classes]), strict=True
            )
        }

    plain = label_maps({}, ["polyp", "ulcer", "bleeding", "tumour"])
    merged = label_maps({"Polyp": "mass", "tumour": "mass"}, ["mass", "ulcer", "bleeding"])
    for name, (image, labels) in plain.items():
        assert (merged[name][0] == image).all()
        assert (merged[name][1] == np.array([0, 1, 2, 3, 1])[labels]).all()


def test_an_external_site_must_show_a_class_of_the_run(tmp_path):
    names = ("nevus", "melanoma", "keratosis", "carcinoma", "angioma")
    west = {"role": "external", "data": {"rename": dict.fromkeys(names, "spot")}}
    sites = tiny.CLASSIFICATION["sites"] | {"west": west}
    with pytest.raises(fedcss.InputError, match=r"sites.west.data.rename: none of the classes"):
        fedcss.check(tiny.write(tmp_path, tiny.CLASSIFICATION, sites=sites))
