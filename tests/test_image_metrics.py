"""Each metric beside an independent library, on seeded random cases."""

import math

import numpy as np
import pytest
import surface_distance as oracle
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from scipy.special import logsumexp, softmax
from sklearn import metrics as sk

from fedcss.core.labels import IGNORE
from fedcss.metrics.base import Masks
from fedcss.metrics.enlarging import enlarged_labels
from fedcss.metrics.history import score_step
from fedcss.metrics.per_image import HD95, NSD, SHIPPED_METRICS
from fedcss.metrics.ranking import histogram, merged, ranking_scores
from fedcss.metrics.sums import add
from fedcss.metrics.tallies import ClassificationTally, SegmentationTally
from fedcss.scenario.timeline import Step

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
METRICS = {key: metric(name=key) for key, metric in SHIPPED_METRICS.items()}


def blobs(random, shape):
    """From specks to regions with holes that reach the border."""
    field = gaussian_filter(random.normal(size=shape), random.choice([0, 1, 4]))
    return field >= np.quantile(field, random.choice([0, 0.3, 0.8, 0.99]))


def scores_of(task, classes, sums):
    rows = score_step(task, Step(0, (), tuple(classes)), "x", sums, {})
    return {(row.label, row.metric): row.value for row in rows}


@pytest.mark.parametrize("seed", range(40))
def test_the_scores_of_a_mask_are_those_of_surface_distance(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 90, 2)
    truth, predicted = blobs(random, shape), blobs(random, shape)
    masks, distances = (
        Masks(truth, predicted),
        oracle.compute_surface_distances(truth, predicted, (1, 1)),
    )
    expected = {
        "image_dice": 100 * oracle.compute_dice_coefficient(truth, predicted),
        "image_iou": 100 * sk.jaccard_score(truth.ravel(), predicted.ravel()),
        "hd95": oracle.compute_robust_hausdorff(distances, 95 - 1e-9),  # Lest a tie round up.
        "nsd": 100 * oracle.compute_surface_dice_at_tolerance(distances, math.hypot(*shape) / 100),
    }
    assert {key: METRICS[key].score(masks) for key in expected} == pytest.approx(expected)
    assert NSD(name="nsd", tolerance=2).score(masks) == pytest.approx(
        100 * oracle.compute_surface_dice_at_tolerance(distances, 2)
    )


def test_a_missed_lesion_scores_as_in_surface_distance_but_with_a_finite_distance(monkeypatch):
    monkeypatch.setattr(np, "Inf", np.inf, raising=False)  # The oracle is older than NumPy 2.
    truth, nothing = blobs(np.random.default_rng(0), (30, 40)), np.zeros((30, 40), bool)
    masks, distances = (
        Masks(truth, nothing),
        oracle.compute_surface_distances(truth, nothing, (1, 1)),
    )
    assert (
        METRICS["image_dice"].score(masks) == oracle.compute_dice_coefficient(truth, nothing) == 0
    )
    assert (
        METRICS["nsd"].score(masks) == oracle.compute_surface_dice_at_tolerance(distances, 1) == 0
    )
    assert oracle.compute_robust_hausdorff(distances, 95) == np.inf
    assert HD95(name="hd95").score(masks) == 50
    assert (METRICS["image_iou"].score(masks), METRICS["miss_rate"].score(masks)) == (0, 100)


def test_empty_masks_and_ignored_pixels_follow_the_rules():
    def picture(*columns):
        return np.tile(np.array(columns, np.uint8), (3, 1))

    cases = [
        (picture(1, 1, IGNORE, 0), picture(1, 1, 1, 0)),  # Perfect, outside the ignored pixels.
        (picture(1, 0, 0, 0), picture(0, 0, 0, 0)),  # Missed.
        (picture(0, 0, 0, 0), picture(0, 1, 0, 0)),  # A false alarm.
        (picture(0, 0, 0, 0), picture(0, 0, 0, 0)),
        (picture(0, IGNORE, 0, 0), picture(0, 1, 2, 0)),  # A false alarm of the other class alone.
    ]
    classes = ("background", "a", "never shown")
    tally = SegmentationTally(classes, list(METRICS.values()), list("vwxyz"))
    for truth, predicted in cases:
        tally.add(np.eye(3)[predicted].transpose(2, 0, 1), predicted, truth, truth)
    found = scores_of("segmentation", classes, tally.sums())
    expected = {"image_dice": 50, "nsd": 50, "hd95": 2.5, "miss_rate": 50}
    assert {key: found["a", key] for key in expected} == expected
    assert {key: found["all", key] for key in expected} == expected
    assert found["a", "false_alarm_rate"] == pytest.approx(100 / 3)
    assert {key: v for key, v in found.items() if key[0] == "never shown"} == {
        ("never shown", "false_alarm_rate"): 20
    }
    assert ("background", "image_dice") not in found


@pytest.mark.parametrize("size", [(170, 301), (9, 20), (24, 40)])
def test_smooth_scores_with_a_withheld_class_are_enlarged_as_torch_would(size):
    scores = gaussian_filter(np.random.default_rng(0).normal(size=(4, 24, 40)), (0, 3, 3))
    expected = F.interpolate(torch.from_numpy(scores)[None], size, mode="bilinear")[0].argmax(0)
    withheld = np.concatenate([scores, np.full((1, 24, 40), -np.inf)])
    assert (enlarged_labels(withheld, *size) == expected.numpy()).all()
    assert not enlarged_labels(withheld[[4, 4]], *size).any()


def answers(random, images=600):
    truth = random.choice(5, images, p=[0.6, 0.25, 0.1, 0.035, 0.015])
    return random.normal(size=(images, 5)) + random.uniform(0.5, 3) * np.eye(5)[truth], truth


@pytest.mark.parametrize("seed", range(5))
def test_the_scores_of_classes_at_two_sites_are_those_of_scikit_learn(seed):
    scores, truth = answers(np.random.default_rng(seed))
    predicted, sums = scores.argmax(1), {}
    for site in np.split(np.arange(600), [250]):
        tally = ClassificationTally("abcde", [], [str(at // 2) for at in site])
        for batch in np.array_split(site, 3):
            tally.add(scores[batch], predicted[batch], truth[batch])
        sums = add(sums, tally.sums())
    found, hot = scores_of("classification", "abcde", sums), np.eye(5)[truth]
    expected = {
        "recall": sk.recall_score(truth, predicted, average=None),
        "f1": sk.f1_score(truth, predicted, average=None),
        "specificity": [sk.recall_score(truth != c, predicted != c) for c in range(5)],
        "auroc": sk.roc_auc_score(hot, softmax(scores, 1), average=None),
        "average_precision": sk.average_precision_score(hot, softmax(scores, 1), average=None),
    }
    for metric, values in expected.items():
        tolerance = {"auroc": 0.05, "average_precision": 0.5}.get(metric, 1e-9)
        values = 100 * np.array(values)
        assert [found[c, metric] for c in "abcde"] == pytest.approx(values, abs=tolerance)
        mean = found["all", "mean_class_recall" if metric == "recall" else metric]
        assert mean == pytest.approx(values.mean(), abs=tolerance)


@pytest.mark.parametrize("scale", [1e-4, 0.05, 300, 1e6])
def test_the_ranking_holds_where_probabilities_are_all_alike_or_round_to_0_and_1(scale):
    scores, truth = answers(np.random.default_rng(1), 3000)
    scores = scale * (scores - 40)
    found = ranking_scores(merged([histogram(scores[at::3], truth[at::3]) for at in range(3)]), 5)
    for label in range(5):
        exact = truth == label, scores[:, label] - logsumexp(np.delete(scores, label, 1), 1)
        assert found["auroc"][label] == pytest.approx(100 * sk.roc_auc_score(*exact), abs=0.05)
        precision = 100 * sk.average_precision_score(*exact)
        assert found["average_precision"][label] == pytest.approx(precision, abs=0.5)


def test_a_withheld_class_ranks_as_chance_and_one_without_images_has_no_rank():
    scores, truth = answers(np.random.default_rng(0))
    scores[:, 2], truth[truth == 4] = -np.inf, 0
    scores[0] = -np.inf
    found = ranking_scores(histogram(scores, truth), 5)
    assert found["auroc"][2] == 50
    chance = 100 * sk.average_precision_score(truth == 2, np.zeros(600))
    assert found["average_precision"][2] == pytest.approx(chance)
    assert np.isnan(found["auroc"]).tolist() == [False] * 4 + [True]
