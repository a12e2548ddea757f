import numpy as np
import pytest

from fedcss.metrics import calibration
from fedcss.metrics.confusion import confusion_matrix
from fedcss.metrics.table import score_table
from fedcss.scenario.timeline import Step


def scores(task, steps, *confusions):
    def sums_of(step, site):
        return {"test": {"confusion": np.array(confusions[step.index])}}

    rows = score_table(task, steps, ["x"], sums_of)
    return {(row.step, row.label, row.metric): row.value for row in rows if row.site == "all"}


def test_no_answer_has_a_column_of_its_own():
    counted = confusion_matrix(np.array([0, 1, 1, 1]), np.array([0, 0, 1, -1]), 2)
    assert counted.tolist() == [[1, 0, 0], [1, 1, 1]]


def test_segmentation_scores_of_a_worked_case():
    steps = [Step(0, (), ("background", "a", "absent"))]
    found = scores("segmentation", steps, [[6, 1, 1, 0], [1, 3, 0, 0], [0, 0, 0, 0]])
    assert found == pytest.approx(
        {
            (0, "background", "iou"): 100 * 6 / 9,
            (0, "background", "dice"): 80,
            (0, "a", "iou"): 60,
            (0, "a", "dice"): 75,
            (0, "all", "miou"): (100 * 6 / 9 + 60) / 2,
            (0, "all", "miou_foreground"): 60,
            (0, "new", "miou"): 60,
            **{(0, label, "dice"): 75 for label in ("all", "new")},
            **{(0, label, "average_incremental"): 60 for label in ("a", "new")},
            (0, "background", "average_incremental"): 100 * 6 / 9,
            (0, "all", "average_incremental"): (100 * 6 / 9 + 60) / 2,
        }
    )


def test_forgetting_counts_from_the_best_earlier_step():
    steps = [Step(0, (), ("a",)), Step(1, ("a",), ("b",)), Step(2, ("a", "b"), ("c",))]
    found = scores(
        "classification",
        steps,
        [[5, 5]],
        [[8, 2, 0], [6, 4, 0]],
        [[2, 0, 8, 0], [0, 5, 5, 0], [0, 0, 0, 20]],
    )
    assert found[1, "a", "forgetting"] == pytest.approx(50 - 80)
    assert found[2, "a", "forgetting"] == pytest.approx(80 - 20)
    assert found[2, "old", "forgetting"] == pytest.approx((60 - 10) / 2)
    assert found[2, "old", "mean_class_recall"] == pytest.approx(35)
    assert found[2, "all", "mean_class_recall"] == pytest.approx(70 / 3)
    assert found[2, "all", "accuracy"] == pytest.approx(17.5)
    assert (2, "c", "forgetting") not in found


def test_a_confident_answer_for_a_withheld_class_counts_against_calibration():
    logits = np.array([[20, 0, -np.inf], [20, 0, -np.inf], [-np.inf] * 3])
    table = calibration.reliability(logits, np.array([0, 2, 0]))
    assert calibration.calibration_error(table, calibration.PLAIN) == pytest.approx(50)
    unknown_only = calibration.reliability(logits[1:], np.array([2, 0]))
    assert calibration.best_temperature(unknown_only) == calibration.PLAIN


def test_backward_transfer_weighs_the_earlier_steps_alike_and_counts_from_arrival():
    steps = [Step(0, (), ("a", "b")), Step(1, ("a", "b"), ("c",)), Step(2, ("a", "b", "c"), ("d",))]
    recalls = [[50, 70], [80, 40, 90], [20, 60, 30, 100]]
    matrices = [np.column_stack([np.diag(one), 100 - np.array(one)]) for one in recalls]
    found = scores("classification", steps, *matrices)
    assert found[2, "a", "backward_transfer"] == -30
    assert found[2, "all", "backward_transfer"] == ((40 - 60) + (30 - 90)) / 2
    assert found[2, "all", "average_incremental"] == pytest.approx((60 + 70 + 52.5) / 3)
    assert found[2, "c", "average_incremental"] == 60
    assert (0, "all", "backward_transfer") not in found
