"""`fedcss evaluate`: a finished run or a bundle on new labelled data."""

import shutil
import stat

import pandas as pd
import pytest
import tiny
from pictures_on_disk import Study, scene, shot
from sklearn.metrics import balanced_accuracy_score

import fedcss

SITES = {"one": {"arrivals": [{"step": 0, "classes": ["a", "b"]}]}}


def trained(folder, **changes):
    study = Study(folder / "data", 40, split="train")
    study.add("shot.png", shot(50, 0), split="train")
    for number in range(60, 66):
        study.add(f"{number}.png", scene(number), "ab"[number % 2], split="test")
    data = study.data() | {"split": {"validation": 0}}
    keys = {"data": data, "sites": SITES, "strategy": {"name": "ncm"}} | changes
    return tiny.run(folder, tiny.CLASSIFICATION, **keys)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("trained"))


@pytest.fixture
def new(tmp_path):
    """Folders of classes, under other names than the run's."""
    study = Study(tmp_path / "new")
    for number in range(24):
        study.add(f"{('A', 'b1', 'b2', 'other')[number % 4]}/{number}.png", scene(100 + number))
    return study


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def evaluate(run, data, out, **options):
    return fedcss.evaluate(run, data, out, progress=False, **options)


def test_the_scores_are_those_of_the_predictions_and_the_run_is_untouched(run, new, tmp_path):
    before = snapshot(run.path)
    result = evaluate(run, new.folder, tmp_path / "out", rename={"b*": "b"})
    assert snapshot(run.path) == before
    table = pd.read_csv(fedcss.predict(run, new.folder, tmp_path / "predicted"))
    table["truth"] = [path.split("/")[-2][0].lower() for path in table.image]
    table = table.query("truth != 'o'")
    expected = 100 * balanced_accuracy_score(table.truth, table.prediction)
    assert result.final["mean_class_recall"] == pytest.approx(expected)
    assert result.confusion.groupby("class")["count"].sum().to_dict() == {"a": 6, "b": 12}
    assert any("are not scored: 'other'" in remark for remark in result.remarks)
    assert (result.summary["trained_on"], result.summary["renamed"]) == (0, {"b1": "b", "b2": "b"})

    (single,) = (result.path / "private").iterdir()
    assert len(pd.read_csv(single)) == 18
    assert stat.S_IMODE(single.stat().st_mode) == 0o600
    public = [path.read_text() for path in result.path.iterdir() if path.is_file()]
    assert len(public) == 3
    assert not any(".png" in text or str(tmp_path) in text for text in public)

    bundle = fedcss.export(run, tmp_path / "bundle")
    again = evaluate(bundle, new.folder, tmp_path / "again", rename={"b*": "b"})
    assert (again.final, again.summary["trained_on"]) == (result.final, None)
    assert any("could not be checked" in remark for remark in again.remarks)


def test_it_says_which_images_were_trained_on(run, new, tmp_path):
    new.add("A/copy.bmp", scene(2))
    new.add("A/again.png", shot(50, 1))
    new.add("A/tested.png", scene(60))
    result = evaluate(run, new.folder, tmp_path / "out")
    assert any("trained on 2 of these 27 images" in remark for remark in result.remarks)
    table = pd.read_csv(result.path / "private" / "trained_on.csv")
    assert dict(zip(table["image"], table["training image"], strict=True)) == {
        "copy": "2",
        "again": "shot",
    }

    own = evaluate(run, run.path / "scenario.yaml", tmp_path / "out")
    assert (own.summary["images"], own.summary["trained_on"]) == (47, 41)
    assert [path.name for path in sorted((own.path / "private").iterdir())] == [
        "0-one.csv",
        "trained_on.csv",
    ]


def test_a_site_s_own_model_is_scored_without_the_training_data(new, tmp_path):
    run = trained(tmp_path, strategy={"name": "local"}, training={"rounds": 1, "updates": 1})
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(fedcss.InputError, match="pick one of one with --site"):
        evaluate(run, new.folder, tmp_path / "out")
    result = evaluate(run, new.folder, tmp_path / "out", site="one")
    assert result.summary["trained_on"] is None
    assert any("41 of its 41 training images cannot be read" in one for one in result.remarks)


def test_bad_input_is_refused_and_nothing_is_lost(run, new, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "metrics.csv").write_text("mine")
    (tmp_path / "mine" / "evaluation.json").write_text("{}")
    cases = [
        ({"out": tmp_path / "mine"}, "holds no evaluation"),
        ({"out": run.path / "scores"}, "lies in the run's folder"),
        ({"out": new.folder / "scores"}, "lies in the data's folder"),
        ({"data": tmp_path / "nowhere"}, "no such folder, manifest or scenario"),
        ({"data": "demo-endoscopy"}, "holds data for segmentation"),
        ({"rename": {"A": "x"}}, "none of the classes of new .* as in --rename"),
        ({"rename": {"c": "a"}}, "--rename: unknown class 'c'"),
        ({"site": "one"}, "has one model for all sites"),
    ]
    for options, message in cases:
        with pytest.raises(fedcss.InputError, match=message):
            evaluate(run, **{"data": new.folder, "out": tmp_path / "out"} | options)
    assert (tmp_path / "mine" / "metrics.csv").read_text() == "mine"
    assert not (tmp_path / "out").exists()
