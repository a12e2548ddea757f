"""The scores of whole runs: where they come from, where they are kept, and what a bundle shows."""

import shutil
from pathlib import Path

import cohort
import numpy as np
import pandas as pd
import pytest
import tiny
from PIL import Image

import fedcss
from fedcss.experiment.finished.small_cells import shown_means
from fedcss.metrics import tallies
from fedcss.metrics.base import ClassificationMetric, Masks
from fedcss.metrics.per_image import HD95, NSD
from fedcss.metrics.titles import describe
from fedcss.store.image_scores import paired_difference
from fedcss.store.run_folder import RunFolder
from fedcss.store.sums import pooled_scores

PRECISION = Path(__file__).parent.parent / "docs" / "examples" / "precision.py"
TESTED = {
    "north": {"a": 10, "b": 10, "": 1},
    "south": {"a": 4, "b": 4, "ab": 3, "": 3},
    "east": {"a": 5, "b": 1},
    "west": {"a": 3, "covered": 1, "b": 1, "ab": 2},
    "abroad": {"a": 3, "b": 1},
}
"""Each site's test frames by their lesions. In a `covered` one, b's mask hides all of a's."""


def paint(folder):
    """Frames of many sizes, each of another patient, with a red lesion a or a blue lesion b."""
    random, rows = np.random.default_rng(0), ["image,mask,label,site,split,group"]
    frames = [(s, "test", kind) for s in TESTED for kind, n in TESTED[s].items() for _ in range(n)]
    frames += [(site, "train", kind) for site in list(TESTED)[:4] for kind in "aaaabbbb"]
    for number, (site, part, kind) in enumerate(frames):
        shape = random.integers(50, 80, 2)
        image, (top, left) = random.integers(90, 160, (*shape, 3), "u1"), random.integers(2, 8, 2)
        for label in {"covered": "ab"}.get(kind, kind):
            mask, shift = np.zeros(shape, bool), 22 * (kind == "ab" and label == "b")
            mask[top : top + 40, left + shift : left + shift + 21] = True
            image[mask] = (250, 0, 0) if label == "a" else (0, 0, 250)
            Image.fromarray(mask).save(folder / f"{number}{label}.png")
            rows.append(f"{number}.png,{number}{label}.png,{label},{site},{part},MRN{number}")
        if not kind:
            rows.append(f"{number}.png,,,{site},{part},MRN{number}")
        Image.fromarray(image).save(folder / f"{number}.png")
    (folder / "frames.csv").write_text("\n".join(rows))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    paint(folder := tmp_path_factory.mktemp("frames"))
    arrivals = [{"step": 0, "classes": ["a"]}, {"step": 1, "classes": ["b"]}]
    sites = {site: {"select": {"site": site}, "arrivals": arrivals} for site in TESTED}
    sites["abroad"] = {"select": {"site": "abroad"}, "role": "external"}
    data = {"format": "manifest", "manifest": "frames.csv", "image_size": 64}
    scenario = {
        "name": "frames",
        "task": "segmentation",
        "data": data | {"near_duplicates": "keep", "split": {"validation": 0}},
        "sites": sites,
        "model": {"backbone": "test_resnet", "pretrained": False, "layers": 3},
        "strategy": {"name": "ridge", "features": 32, "penalty": 0.001},
        "privacy": {"min_count": 3},
        "evaluation": {"metrics": [str(PRECISION), {"name": "nsd", "tolerance": 3}]},
        "resources": {"cpus_per_site": 1},
    }
    return tiny.run(folder, scenario)


def images_of(run):
    tables = sorted(run.path.glob("private/sites/*/scores/1-test.csv"))
    assert all(table.stat().st_mode & 0o077 == 0 for table in tables)
    return pd.concat(
        pd.read_csv(t).assign(site=site) for t, site in zip(tables, TESTED, strict=True)
    )


def test_an_image_is_scored_as_the_mask_that_predict_writes_against_its_own(run, tmp_path):
    folder, rows = run.path.parents[1], images_of(run).query("site == 'south' and `class` == 'a'")
    fedcss.predict(run, [folder / f"{name}.png" for name in rows.image], tmp_path)
    for row in rows.itertuples():
        predicted = np.asarray(Image.open(tmp_path / f"{row.image}.png")) == 1
        if not (path := folder / f"{row.image}a.png").exists():
            assert row.false_alarm_rate == 100 * predicted.any() and np.isnan(row.image_dice)
            continue
        truth = np.asarray(Image.open(path)) > 0
        both, masks = (truth & predicted).sum(), Masks(truth, predicted)
        assert row.image_dice == pytest.approx(200 * both / (truth.sum() + predicted.sum()))
        assert row.image_precision == pytest.approx(100 * both / max(1, predicted.sum()))
        assert row.hd95 == pytest.approx(HD95(name="hd95").score(masks))
        assert row.nsd == pytest.approx(NSD(name="nsd", tolerance=3).score(masks))
    assert rows.image_dice.count() == 7 and rows.image_dice.mean() > 50


def test_the_tables_hold_the_means_of_the_private_scores_without_the_external_site(run):
    rows = images_of(run).query("`class` != 'background'")
    members = rows.query("site != 'abroad'")
    for metric in ("image_dice", "hd95", "false_alarm_rate", "image_precision"):
        means = members.groupby("class")[metric].mean()
        found = [run.score(label, metric) for label in ("a", "b", "old", "new", "all")]
        assert found == pytest.approx([*means, *means, means.mean()])
        assert run.final[metric] == found[-1]
    by_site = rows.groupby(["site", "class"]).image_dice.mean().groupby("site").mean()
    assert run.scores[1, "abroad", "all", "image_dice"] == pytest.approx(by_site.pop("abroad"))
    assert run.final["worst_site_image_dice"] == pytest.approx(by_site.min())
    assert run.final["site_spread_image_dice"] == pytest.approx(by_site.std())
    frame = run.metrics.query("step == 1 and metric == 'image_precision' and `class` == 'a'")
    given = frame.dropna()
    assert list(given.site) == ["all", "north"]
    assert ((given.low < given.value) & (given.value < given.high)).all()
    assert describe("validation_image_precision", run.summary["metrics"]) == (
        *("Precision per image on validation", True, "%"),
    )
    public = (path for path in run.path.rglob("*.*") if "private" not in path.parts)
    assert not any(b"MRN" in path.read_bytes() for path in public if path.suffix != ".html")


def test_no_mean_in_a_bundle_nor_a_difference_of_means_rests_on_few_images(run, tmp_path):
    bundle, rows = fedcss.Result(fedcss.export(run, tmp_path / "bundle")), images_of(run)
    assert bundle.scores.items() <= run.scores.items() and not any(bundle.path.rglob("sums"))
    assert list(run.path.rglob("sums")) == [run.path / "private/sums"]
    for metric in ("image_dice", "hd95", "image_precision", "false_alarm_rate"):
        for label in "ab":
            counts = rows[rows["class"] == label].groupby("site")[metric].count()
            shown = [site for site in TESTED if (1, site, label, metric) in bundle.scores]
            assert (1, "all", label, metric) in bundle.scores and (counts[shown] >= 3).all()
            assert counts.drop([*shown, "abroad"]).sum() not in (1, 2)
    assert (1, "abroad", "a", "image_dice") in bundle.scores
    assert (1, "north", "all", "image_dice") in bundle.scores
    assert not [key for key in bundle.scores if key[:3] == (1, "east", "all")]
    assert "image_dice" in bundle.final and "worst_site_image_dice" not in bundle.final
    assert bundle.metrics.low.notna().any()


@pytest.mark.parametrize("metric", ["miou", "miou_foreground", "image_dice"])
def test_a_paired_difference_of_masks_is_that_of_the_runs_scores(run, tmp_path, metric):
    other = RunFolder(shutil.copytree(run.path, tmp_path / "other"))
    for table in other.path.glob("private/sites/*/scores/1-test.csv"):
        rows = pd.read_csv(table)
        rows.assign(hit_pixels=0, image_dice=0 * rows.image_dice).to_csv(table, index=False)
    sides = [RunFolder(run.path)], [other]
    assert paired_difference(*sides, metric).value == pytest.approx(run.final[metric])
    at_north = paired_difference(*sides, metric, "north")
    assert at_north.value == pytest.approx(run.scores[1, "north", "all", metric])
    assert at_north.groups == 21 and paired_difference(*sides, metric, "abroad") is None


def test_a_small_mean_hides_behind_the_next_smallest():
    groups = {
        (site, "a"): {f"{site}{n}" for n in range(len(site))} for site in ("x", "yyy", "zzzz")
    }
    assert shown_means(groups, 3, set()) == {("all", "a"), ("zzzz", "a")}
    assert shown_means(groups, 3, {("zzzz", "a")}) == {("all", "a"), ("yyy", "a")}
    assert shown_means(groups, 9, set()) == set()


class Margin(ClassificationMetric):
    key, unit = "margin", ""

    def score(self, scores, truth):
        return float(np.tanh(scores[truth] - np.delete(scores, truth).max()))


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    scenario = tiny.CLASSIFICATION | {"evaluation": {"metrics": [Margin]}, "strategy": "ncm"}
    overrides = {"data.split.folds": 2, "data.images": 360, "privacy.min_count": 3}
    out = tmp_path_factory.mktemp("folds")
    return fedcss.run(scenario, out, overrides=overrides, backend="serial", progress=False)


def test_folds_add_up_to_one_score_with_a_narrower_interval(folds):
    folders = [RunFolder(one.path) for one in folds]
    alone = {row[:4]: row.value for row in pooled_scores(folders[:1])}
    assert alone == {k: v for k, v in folds[0].scores.items() if "calibration" not in k[3]}
    rows = {row[:4]: row for row in pooled_scores(folders)}
    tables = (t for one in folds for t in one.path.glob("private/sites/*/scores/1-test.csv"))
    images = pd.concat(map(pd.read_csv, tables))
    recalls = (images["class"] == images.predicted).groupby(images["class"]).mean()
    pooled = rows[1, "all", "all", "mean_class_recall"]
    assert pooled.value == pytest.approx(100 * recalls.mean())
    margins = images.groupby("class").margin.mean()
    assert rows[1, "all", "all", "margin"][4:] == (pytest.approx(margins.mean()), None, None)
    for one in folds:
        own = one.metrics.set_index(["step", "site", "class", "metric"]).loc[pooled[:4]]
        assert pooled.high - pooled.low < own.high - own.low
    assert rows[1, "all", "all", "validation_accuracy"].low is None


def test_a_paired_test_needs_the_same_images_and_the_private_tables(folds, tmp_path):
    first, second = (RunFolder(one.path) for one in folds)
    other = RunFolder(shutil.copytree(first.path, tmp_path / "other"))
    for table in other.path.glob("private/sites/*/scores/1-test.csv"):
        pd.read_csv(table).assign(predicted="nevus").to_csv(table, index=False)
    found = paired_difference([first], [other], "mean_class_recall")
    assert found.value == pytest.approx(folds[0].final["mean_class_recall"] - 25)
    assert found.low > 0 and found.p < 0.001
    halved = paired_difference([first], [first, other], "mean_class_recall")
    assert halved.value == pytest.approx(found.value / 2)
    assert paired_difference([first, second], [second, first], "accuracy").value == 0
    assert paired_difference([first], [second], "accuracy") is None
    table.write_text("image,group,class,predicted\nx,y\n")
    with pytest.raises(fedcss.InputError, match=r"1-test\.csv: damaged"):
        paired_difference([first], [other], "accuracy")
    shutil.rmtree(other.private / "sites")
    assert paired_difference([first], [other], "accuracy") is None
    other.sums(1, "north").write_bytes(b"")
    with pytest.raises(fedcss.InputError, match="1-north"):
        pooled_scores([other])
    shutil.rmtree(other.private)
    assert pooled_scores([first, other]) == []


def test_blocks_of_groups_give_the_same_scores(tmp_path, monkeypatch):
    whole = cohort.run(tmp_path / "whole").metrics
    monkeypatch.setattr(tallies, "GROUPS_AT_ONCE", 7)
    pieces = cohort.run(tmp_path / "pieces").metrics
    of_classes = ~whole["class"].isin(["all", "old", "new"])
    assert pieces.value.equals(whole.value) and pieces[of_classes].equals(whole[of_classes])


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("key = 'auroc'", "another metric has the key 'auroc'"),
        ("key = 'My score'", "needs a name for the tables"),
        ("key = 'mine'; tasks = ('segmentation',)", "mine is not a metric of classification"),
        ("key = 'mine'; value: float = 101", "lies between 0 and 100"),
        ("key = 'mine'; value: None = None", "one finite number"),
    ],
)
def test_a_metric_that_cannot_work_is_refused(tmp_path, body, complaint):
    (tmp_path / "mine.py").write_text(
        "from fedcss.metrics.base import ClassificationMetric\n"
        f"class Mine(ClassificationMetric):\n    {body}\n"
        "    def score(self, scores, truth):\n        return self.value\n"
    )
    with pytest.raises((fedcss.InputError, fedcss.BatchError), match=complaint):
        cohort.run(tmp_path, evaluation={"metrics": "mine.py"})
