"""Pooled folds, paired tests, and the tables and names that go into a paper."""

import json
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
import tiny
from PIL import Image
from scipy import stats
from test_series import RECALL, compared, seeded, shown

import fedcss
from fedcss.experiment.finished.sheets import GAP, LINE, WIDTH, palette
from fedcss.report.paired import Noise, between_repeats, holm, t_test
from fedcss.store.files import write_csv


class TestPairedTests:
    def test_over_seeds_it_is_scipys_paired_test(self, tmp_path):
        ours, theirs = np.random.default_rng(0).normal(60, 3, (2, 5)).tolist()
        for seed, scores in enumerate(zip(ours, theirs, strict=True)):
            for name, score in zip("ab", scores, strict=True):
                seeded(tmp_path, name, score, seed=seed)
        (test,), expected = (
            fedcss.compare(tmp_path).tests.itertuples(),
            stats.ttest_rel(ours, theirs),
        )
        limits = expected.confidence_interval()
        assert (test.p, test.low, test.high) == pytest.approx((expected.pvalue, *limits))
        assert "say nothing of other patients" in shown(tmp_path)

    def test_with_two_kinds_of_noise_it_is_welchs_test_or_more_cautious(self):
        first, second = np.random.default_rng(0).normal(0, [[1], [4]], (2, 9))
        for count in (9, 3):
            noises = [between_repeats(one.tolist(), "") for one in (first[:count], second)]
            p = t_test(first[:count].mean() - second.mean(), noises).p
            welch = stats.ttest_ind(first[:count], second, equal_var=False)
            fewest, most = 2 * stats.t.sf(abs(welch.statistic), [count - 1, 8])
            assert welch.pvalue <= p and most - 1e-9 <= p <= fewest + 1e-9
        assert (t_test(0, noises).p, t_test(1e30, noises).p) == (1, 1e-16)

    def test_holms_correction(self):
        assert holm([0.04, 0.01, 0.03, 0.005], 4) == pytest.approx([0.06, 0.03, 0.06, 0.02])
        assert holm([0.01, 0.4], 10) == pytest.approx([0.1, 1])

    @pytest.mark.filterwarnings("ignore:Precision loss")
    def test_equal_learners_seldom_differ_over_folds_that_share_their_training(self):
        """Three nearest-mean classifiers each see their own features, which are equally good."""
        random, trials = np.random.default_rng(0), 1000
        signs, folds = np.tile([-1, 1], 50), np.arange(100) // 20
        features = random.normal(size=(trials, 3, 100, 8)) + 0.15 * signs[:, None]
        scores = []
        for fold in range(5):
            direction = np.einsum("tlnd,n->tld", features, signs * (folds != fold))
            hits = np.einsum("tlnd,tld->tln", features, direction) * signs > 0
            scores.append(100 * hits[..., folds == fold].mean(-1))
        differences = np.stack(scores, -1) - np.roll(np.stack(scores, -1), 1, axis=1)

        def p_value(values):
            return t_test(np.mean(values), [between_repeats(values, "", tested_share=0.2)]).p or 1

        corrected = np.array([[p_value(one) for one in trial] for trial in differences.tolist()])
        plain = stats.ttest_1samp(differences, 0, axis=-1).pvalue
        any_of_three = np.mean([min(holm(list(trial), 3)) < 0.05 for trial in corrected])
        assert np.mean(plain < 0.05) > 0.065
        assert 0.02 < np.mean(corrected < 0.05) < 0.055 and any_of_three < 0.055

    def test_seeds_alone_are_fooled_by_the_luck_of_the_patients_but_not_both_together(self):
        random, alone, both = np.random.default_rng(0), [], []
        for _ in range(1000):
            patients = random.normal(0, 10, 40)
            seeds = between_repeats(runs := (patients.mean() + random.normal(0, 1, 3)).tolist(), "")
            alone.append(t_test(np.mean(runs), [seeds]).p)
            both.append(t_test(np.mean(runs), [seeds, Noise(patients.var(ddof=1) / 40, 39, "")]).p)
        assert np.mean(np.less(alone, 0.05)) > 0.2 and 0.02 < np.mean(np.less(both, 0.05)) < 0.055

    def test_among_many_series_the_correction_counts_the_pairs_that_are_not_shown(self, tmp_path):
        for number in range(6):
            for seed, luck in enumerate((0, 0.1, 0.3)):
                seeded(tmp_path, f"m{number}", 50 + number * (1 + luck) ** number, seed=seed)
        tests = fedcss.compare(tmp_path).tests
        assert set(tests["first"]) == {"m0"} and len(tests) == 5
        assert tests.p_holm.min() == pytest.approx(15 * tests.p.min())


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three folds of two methods, with an external site."""
    folder, arrivals = tmp_path_factory.mktemp("study"), tiny.CLASSIFICATION["sites"]
    sites = {
        "north": arrivals["north"] | {"select": {"source": "A"}},
        "south": arrivals["south"],
        "abroad": {"select": {"source": "B"}, "role": "external"},
    }
    data = tiny.CLASSIFICATION["data"] | {"split": {"folds": 3}}
    changes = {"data": data, "sites": sites, "sweep": {"strategy.name": ["ncm", "lda"]}}
    path = tiny.write(folder, tiny.CLASSIFICATION, privacy={"min_count": 3}, **changes)
    return fedcss.run(path, folder / "runs", backend="serial", progress=False)


def final(comparison, method="LDA", site="all", metric=RECALL):
    wanted = "method == @method and site == @site and metric == @metric"
    (row,) = comparison.scores.query(f"step == 1 and `class` == 'all' and {wanted}").itertuples()
    return row


class TestACrossValidation:
    def test_its_one_score_is_that_of_all_test_images_together(self, study):
        cells = pd.concat(run.confusion for run in study[3:])
        cells = cells.query("step == 1 and part == 'test' and site != 'abroad'")
        hits = cells[cells["class"] == cells.predicted].groupby("class")["count"].sum()
        pooled = 100 * (hits / cells.groupby("class")["count"].sum()).fillna(0).mean()
        row = final(fedcss.compare(study))
        assert row.mean == pytest.approx(pooled, abs=1e-9)
        assert row.mean != pytest.approx(study.final[RECALL][3:].mean(), abs=1e-9)
        assert (row.runs, row.interval_over) == (1, "patients") and row.low < pooled < row.high
        saved = pd.read_csv(study[0].path.parent / "results.csv")
        assert sorted(saved["mean"]) == pytest.approx(sorted(fedcss.compare(study).scores["mean"]))
        printed = shown(study[0].path.parent)
        assert f"{pooled:.1f} (" in printed and "3-fold cross-validation" in printed

    def test_an_external_site_is_not_counted_once_for_each_fold(self, study):
        row = final(fedcss.compare(study), site="abroad")
        own = [run.interval("all", RECALL, site="abroad") for run in study[3:]]
        scores = [run.score("all", RECALL, site="abroad") for run in study[3:]]
        assert row.mean == pytest.approx(np.mean(scores))
        assert row.high - row.low == pytest.approx(np.mean([one.high - one.low for one in own]))

    def test_its_tests_are_over_folds_and_at_an_external_site_over_patients_too(self, study):
        tests = fedcss.compare(study).tests.set_index("site")
        assert tests.interval_over.to_dict() == {
            "all": "3 folds",
            "abroad": "3 folds, and patients",
        }
        differences = np.subtract(*study.final[RECALL].to_numpy().reshape(2, 3))
        plain = stats.ttest_1samp(differences, 0).statistic
        expected = 2 * stats.t.sf(abs(plain) / (1 + 3 / 2) ** 0.5, 2)
        assert tests.p["all"] == pytest.approx(expected)
        assert tests.p_holm.min() == pytest.approx(min(1, 2 * tests.p.min()))

    def test_one_pair_of_runs_is_tested_over_patients(self, study):
        assert list(fedcss.compare([study[0], study[3]]).tests.interval_over) == ["patients"] * 2

    def test_runs_on_other_data_are_still_paired_at_their_external_site(self, study, tmp_path):
        other = shutil.copytree(study[3].path, tmp_path / "other")
        (other / "summary.json").write_text(json.dumps(study[3].summary | {"test_digest": "other"}))
        assert list(fedcss.compare([study[0], other]).tests.site) == ["abroad"]
        shutil.rmtree(other / "private")
        assert fedcss.compare([study[0], other]).tests.empty

    def test_missing_folds_are_said_to_be_missing(self, study, tmp_path):
        for run in study[:5]:
            shutil.copytree(run.path, tmp_path / run.path.name)
        assert set(compared(tmp_path)) == {"NCM", "LDA (2 of 3 folds)"}
        assert "Incomplete, with 2 of 3 folds" in shown(tmp_path)

    def test_each_seeds_folds_are_one_repeat_and_folds_without_sums_are_averaged(self, tmp_path):
        for seed, fold, score in [(0, 0, 40), (0, 1, 50), (1, 0, 52), (1, 1, 58), (2, 0, 0)]:
            keys = {"data.split.folds": 2, "data.split.fold": fold}
            name, digests = f"a+data.split.fold={fold}", {"test_digest": fold + 1}
            seeded(tmp_path, name, score, seed=seed, keys=keys, **digests)
        row = final(fedcss.compare(tmp_path), "GMM")
        assert (row.mean, row.runs, row.interval_over) == (50, 2, "2 training seeds on one split")
        assert "no sums to pool" in shown(tmp_path) and "folds is left out of" in shown(tmp_path)

    def test_the_table_for_a_paper_has_the_chosen_metric_at_the_external_site(self, study):
        page = fedcss.write_report(study[0].path.parent, metrics="auroc")
        table = page.parent / "report-files" / "classification-synthetic-series.csv"
        row = pd.read_csv(table, index_col="method").loc["LDA"]
        expected = final(fedcss.compare(study), site="abroad", metric="auroc")
        assert row["abroad (external): AUROC"] == pytest.approx(expected.mean)
        assert not any("recall" in column for column in row.index)
        latex = table.with_suffix(".tex").read_text("utf-8")
        assert r"\multicolumn{1}{c}{abroad (external)}" in latex and latex.count(r"\textbf") == 2
        with pytest.raises(fedcss.InputError, match=r"--metric: .* did you mean 'auroc'"):
            fedcss.write_report(page.parent, metrics="aurok")

    def test_a_runs_page_keeps_the_external_site_apart(self, study):
        files = study[0].path / "report-files"
        assert list(pd.read_csv(files / "sites-by-class.csv").site) == ["all", "north", "south"]
        tested = study[0].confusion.query("step == 1 and part == 'test' and site != 'abroad'")
        assert pd.read_csv(files / "confusion.csv").images.sum() == tested["count"].sum()
        assert len(pd.read_csv(files / "external-1-classes.csv")) == 4 + 1


class TestTheTable:
    def test_the_best_is_bold_and_for_a_distance_the_lowest(self, tmp_path):
        classes = ["background", "polyp"]
        for name, miou, hd95 in [
            ("plop", 60, 30),
            ("mib", 50, 20),
            ("joint", 90, 5),
            ("lwf", 9, 0),
        ]:
            own = {"task": "segmentation", "classes": classes, "pooled": name == "joint"}
            run = seeded(tmp_path, f"a+strategy={name}", 0, keys={"strategy.name": name}, **own)
            rows = [(1, "all", "all", m, v) for m, v in (("miou", miou), ("hd95", hd95)) if v]
            rows.append((1, "all", "all", RECALL, 0))
            write_csv(run.path / "metrics.csv", ("step", "site", "class", "metric", "value"), rows)
        page = fedcss.write_report(tmp_path).read_text("utf-8")
        latex = next(tmp_path.glob("report-files/*-series.tex")).read_text("utf-8")
        assert r"PLOP & \textbf{60.0} & 30.0" in latex and r"MiB & 50.0 & \textbf{20.0}" in latex
        assert "Joint training & 90.0 & 5.0" in latex and "LwF & 9.0 & --" in latex
        assert page.count("<strong>") == 2 and "<strong>20.0</strong>" in page

    def test_a_method_that_withheld_a_class_is_flagged(self, tmp_path):
        seeded(tmp_path, "a", 50, withheld=[{"step": 1, "site": "north", "class": "angioma"}])
        seeded(tmp_path, "b", 60)
        assert list(compared(tmp_path)) == ["GMM, a †", "GMM, b"]
        assert "† Withheld for privacy, and scored all the same: angioma at north" in shown(
            tmp_path
        )

    def test_methods_are_named_as_in_a_paper(self, tmp_path):
        replay = {"generator": "singan", "per_class": 5}
        cases = {
            "MiB": {"name": "mib"},
            "PLOP + SinGAN replay + SAN-CE": {"name": "plop", "replay": replay, "loss": "san_ce"},
            "ProtoLoRA": {"name": "code/proto.py"},
            "Theirs": {"name": "package.module.Theirs"},
        }
        methods = {"strategy.name": {"title": "ProtoLoRA"}}
        for number, keys in enumerate(cases.values()):
            seeded(tmp_path, f"a+case={number}", 50, keys={"strategy": keys}, methods=methods)
        assert list(compared(tmp_path)) == list(cases)

    def test_only_what_differs_between_series_is_added_to_their_names(self, tmp_path):
        for components, epsilon in [(1, 8), (3, 8), (3, 0.5)]:
            name = f"a+privacy.dp.epsilon={epsilon}+retain=False+strategy.components={components}"
            keys = {"strategy.components": components, "privacy.dp.epsilon": epsilon}
            seeded(tmp_path, name, 50, keys=keys)
        assert set(compared(tmp_path)) == {
            "GMM, ε = 8, components 1",
            "GMM, ε = 8, components 3",
            "GMM, ε = 0.5, components 3",
        }

    def test_a_methods_own_defaults_are_not_in_its_name_and_a_swept_key_is_there_once(
        self, tmp_path
    ):
        for (name, balance), floor in product([("gmm", 0), ("lda", 1)], [1, 2]):
            keys = {"strategy": {"name": name, "balance": balance, "floor": floor}}
            seeded(tmp_path, f"a+strategy={name}+strategy.floor={floor}", 50, keys=keys)
        names = {f"{method}, floor {floor}" for method in ("GMM", "LDA") for floor in (1, 2)}
        assert set(compared(tmp_path)) == names

    def test_the_name_of_a_sweeps_case_is_added_only_where_nothing_else_tells(self, tmp_path):
        for case, name in [("old", "gmm"), ("new", "lda")]:
            seeded(tmp_path, f"a+recipe={case}", 50, keys={"strategy.name": name})
        assert set(compared(tmp_path)) == {"GMM", "LDA"}
        seeded(tmp_path, "a+recipe=floor", 50, keys={"strategy.variance_floor": 1})
        assert set(compared(tmp_path)) == {
            "GMM, recipe old",
            "GMM, recipe floor",
            "LDA, recipe new",
        }

    def test_the_order_of_the_classes_is_a_seed_of_the_series(self, tmp_path):
        for order, score in enumerate((50, 54)):
            seeded(tmp_path, f"a+order_seed={order}", score, keys={"order_seed": order})
        assert compared(tmp_path)["GMM"][0].interval.over == "2 class orders on one split"


def test_replay_is_told_in_words_and_shown_beside_its_source_in_private(tmp_path):
    replay = {"generator": "exemplars", "per_class": 1, "sources_per_class": 1}
    run = tiny.run(
        tmp_path,
        tiny.SEGMENTATION,
        data=tiny.SEGMENTATION["data"] | {"image_size": [32, 48]},
        strategy={"name": "mib", "replay": replay},
        training={"rounds": 1, "updates": 1, "batch_size": 4, "dice_weight": 0.5},
    )
    page = fedcss.write_report(run.path, pictures=True).read_text("utf-8")
    said = "MiB + exemplar replay", "32 by 48 pixels", "Dice loss is added, with the weight 0.5"
    assert all(words in page for words in said) and "image/png" not in page
    pictures = run.path / "private" / "pictures"
    assert "image/png" in (pictures / "index.html").read_text("utf-8")
    assert {path.stat().st_mode & 0o777 for path in pictures.iterdir()} == {0o600}
    sheet, top = np.array(Image.open(pictures / "1-south-replay-1.png")), LINE + 2 * GAP
    lefts = range(GAP, sheet.shape[1], WIDTH + GAP)
    source, mask, sample, _ = (sheet[top : top + 128, x : x + WIDTH] for x in lefts)
    assert np.array_equal(source, sample) and sheet.shape[0] == top + 128 + LINE
    bleeding = palette(4)[run.summary["classes"].index("bleeding")]
    found = [(part == bleeding).all(-1).any() for part in (sheet[:top], source, mask)]
    assert found == [True, False, True]
