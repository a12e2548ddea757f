"""Per-class scores of one confusion matrix, in per cent.

A matrix has a row for each true class, a column for each predicted one, and a last column for
"no answer". A class without a true pixel or image scores NaN, and means leave it out.
"""

import numpy as np
from numpy.typing import NDArray

Confusion = NDArray[np.int64]
Scores = NDArray[np.float64]


def confusion_matrix(
    truth: NDArray[np.integer], predicted: NDArray[np.integer], classes: int
) -> Confusion:
    """Count the pairs. A prediction of -1 stands for no answer, and void pixels do not count."""
    columns = classes + 1
    cells = truth.ravel().astype(np.int64) * columns + predicted.ravel().astype(np.int64) % columns
    counts = np.bincount(cells, minlength=classes * columns)
    return counts[: classes * columns].reshape(classes, columns)


def recall(confusion: Confusion) -> Scores:
    """TP / (TP + FN)"""
    return _hits_over(confusion, confusion.sum(1))


def iou(confusion: Confusion) -> Scores:
    """TP / (TP + FP + FN)"""
    return _hits_over(confusion, confusion.sum(1) + confusion.sum(0)[:-1] - confusion.diagonal())


def dice(confusion: Confusion) -> Scores:
    """2 TP / (2 TP + FP + FN)"""
    return 2 * _hits_over(confusion, confusion.sum(1) + confusion.sum(0)[:-1])


def specificity(confusion: Confusion) -> Scores:
    """TN / (TN + FP), for each class against all the others."""
    others = confusion.sum() - confusion.sum(1)
    rejected = others - confusion.sum(0)[:-1] + confusion.diagonal()
    return np.where(confusion.any(1) & (others > 0), 100 * rejected / others.clip(1), np.nan)


def _hits_over(confusion: Confusion, total: Confusion) -> Scores:
    return np.where(confusion.sum(1) > 0, 100 * confusion.diagonal() / total.clip(1), np.nan)
