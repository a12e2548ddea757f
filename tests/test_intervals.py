"""Intervals and paired tests by patient keep their promise in simulation."""

import interval_coverage
import numpy as np
import pytest
from scipy import stats

from fedcss.metrics.history import score_step
from fedcss.metrics.intervals import Uncertainty, group_sums
from fedcss.metrics.paired import compare
from fedcss.metrics.sums import add
from fedcss.metrics.tallies import ClassificationTally
from fedcss.scenario.timeline import Step


@pytest.mark.parametrize(
    ("model", "patients"),
    [
        ("Recall near 75", 40),
        ("Recall near 40", 300),
        ("Dice per image, a fifth missed", 40),
        ("Dice per image, 5% missed", 100),
        ("IoU of pooled pixels", 100),
    ],
)
def test_the_intervals_of_the_mean_and_of_each_class_cover_92_to_98_per_cent(model, patients):
    found = interval_coverage.coverage(interval_coverage.MODELS[model], patients, 800)
    given = found[~np.isnan(found)]
    assert len(given) >= 3 and not np.isnan(found[0])
    assert given.min() >= 92 and given.max() <= 98


def interval(hits, images):
    hits, images = np.array(hits, float)[:, None], np.array(images, float)[:, None]
    return Uncertainty(group_sums(100 * hits, images, images > 0)).of_classes[0]


def test_with_one_image_a_patient_the_interval_is_close_to_wilsons():
    for hits in (0, 130, 190, 200):
        wilson = 100 * np.array(stats.binomtest(hits, 200).proportion_ci(method="wilson"))
        assert interval(np.arange(200) < hits, np.ones(200)) == pytest.approx(wilson, abs=0.06)


def test_copies_of_an_image_add_no_certainty_and_few_patients_give_no_interval():
    right = np.arange(30) < 20
    assert interval(10 * right, np.full(30, 10)) == pytest.approx(interval(right, np.ones(30)))
    assert np.isnan(interval([30] * 9, [50] * 9)).all()


def patients_answers(random, patients):
    """Three images of each patient, who is easy or hard as a whole."""
    group = np.arange(patients).repeat(3)
    truth = random.choice(3, patients, p=[0.5, 0.3, 0.2])[group]
    looks = random.normal(size=(patients, 3))[group] + 1.5 * np.eye(3)[truth]
    return group, truth, looks


def test_the_intervals_of_a_classifier_cover_when_two_sites_add_up():
    def scored(patients):
        sums = {}
        for _ in range(2):
            group, truth, looks = patients_answers(random, patients // 2)
            scores = looks + 0.7 * random.normal(size=looks.shape)
            tally = ClassificationTally("abc", [], group)
            tally.add(scores, scores.argmax(1), truth)
            sums = add(sums, tally.sums())
        rows = score_step("classification", Step(0, (), tuple("abc")), "x", sums, {})
        return [row for row in rows if row.label in ("all", "b") and row.low is not None]

    random = np.random.default_rng(0)
    truth, covered = {row[2:4]: row.value for row in scored(40_000)}, {}
    for row in (row for _ in range(500) for row in scored(80)):
        covered.setdefault(row[2:4], []).append(row.low <= truth[row[2:4]] <= row.high)
    assert {metric for _, metric in covered} == {
        *("recall", "mean_class_recall", "f1", "specificity", "accuracy")
    }
    assert all(0.92 <= np.mean(hits) <= 0.98 for hits in covered.values()), covered.keys()


def test_a_paired_test_of_equal_methods_rejects_about_one_time_in_twenty():
    random, found = np.random.default_rng(0), []
    for _ in range(400):
        group, truth, looks = patients_answers(random, 50)
        noise = 0.5 * random.normal(size=(2, 50, 3))[:, group]
        sides = [
            [[{"group": g, "class": c, "predicted": p} for g, c, p in zip(*columns, strict=True)]]
            for columns in ((group, truth, (looks + own).argmax(1)) for own in noise)
        ]
        found.append(compare(*sides, "mean_class_recall"))
    assert 0.02 <= np.mean([one.p < 0.05 for one in found]) <= 0.08
    assert all((one.p < 0.05) == (one.low > 0 or one.high < 0) for one in found)


def test_with_one_image_a_patient_the_paired_test_is_students():
    first, second = np.random.default_rng(0).uniform(0, 100, (2, 25))
    sides = [
        [[{"group": str(at), "class": "a", "nsd": str(value)} for at, value in enumerate(values)]]
        for values in (first, second)
    ]
    expected, found = stats.ttest_rel(first, second), compare(*sides, "nsd")
    assert found[1:] == pytest.approx((*expected.confidence_interval(), expected.pvalue, 25))
    assert compare(sides[0], sides[0], "nsd").p == 1
    assert compare(*sides, "auroc") is None
    assert compare(*([rows[:19]] for (rows,) in sides), "nsd") is None
