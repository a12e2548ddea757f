"""Measure how often the 95% intervals by patient cover the true score, on simulated test sets.

A patient has 1 to 12 images, whose difficulty is mostly the patient's. The five classes have 45% to
5% of the patients, the rarer ones are harder, and some patients have several. Three sites add up.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from fedcss.metrics.intervals import Floats, Uncertainty, group_sums, ratios

PREVALENCE = (0.45, 0.25, 0.15, 0.1, 0.05)
PATIENTS = (40, 100, 400)

Model = Callable[[Floats, Floats], tuple[NDArray[np.floating], Floats | int]]
"""From how easy and how large each lesion is, to its image's score from 0 to 1, and its weight."""

MODELS: dict[str, Model] = {
    "Recall near 40": lambda ease, size: (1.0 * (ease > 0), 1),
    "Recall near 75": lambda ease, size: (1.0 * (ease > -1), 1),
    "Recall near 95": lambda ease, size: (1.0 * (ease > -1.9), 1),
    "Dice per image, most lesions missed": lambda ease, size: ((ease > 0.3) * expit(ease - 0.5), 1),
    "Dice per image, a fifth missed": lambda ease, size: ((ease > -1.2) * expit(1.6 + ease), 1),
    "Dice per image, 5% missed": lambda ease, size: ((ease > -1.9) * expit(2 + 0.6 * ease), 1),
    "IoU of pooled pixels": lambda ease, size: (
        (ease + 0.5 * size > -1) * expit(0.3 + ease + 0.4 * size),
        np.exp(size).clip(max=15),
    ),
}


def draw(model: Model, patients: int, random: np.random.Generator) -> Floats:
    """Simulate a test set, and return the total of its sites' sums."""
    classes = len(PREVALENCE)
    patient = np.arange(patients).repeat(random.geometric(0.4, patients).clip(max=12))
    usual, other = (random.choice(classes, n, p=PREVALENCE) for n in (patients, len(patient)))
    label = np.where(random.random(len(patient)) < 0.15, other, usual[patient])
    ease, size = 0.8 * random.normal(size=(2, patients))[:, patient] + 0.6 * random.normal(
        size=(2, len(patient))
    )
    scores, weights = model(ease - 0.2 * label, size)
    a, b = np.zeros((2, patients, classes))
    np.add.at(a, (patient, label), 100 * scores * weights)
    np.add.at(b, (patient, label), weights)
    return np.sum([group_sums(a[at::3], b[at::3], b[at::3] > 0) for at in range(3)], 0)


def coverage(model: Model, patients: int, trials: int) -> Floats:
    """Return the coverage in per cent of the mean over the classes, and then of each class.

    It is NaN where fewer than a quarter of the test sets give an interval.
    """
    random = np.random.default_rng(0)
    truth = ratios(draw(model, 100_000, random))
    given, covered = np.zeros((2, 1 + len(truth)))
    for _ in range(trials):
        sums = draw(model, patients, random)
        uncertainty, tested = Uncertainty(sums), sums[0] > 0
        low, high = np.vstack([uncertainty.of_mean(tested), uncertainty.of_classes]).T
        wanted = np.append(truth[tested].mean(), truth)
        given += ~np.isnan(low)
        covered += (low <= wanted) & (wanted <= high)
    return np.where(given >= trials / 4, 100 * covered / given.clip(1), np.nan)


if __name__ == "__main__":
    for title, model in MODELS.items():
        found = [coverage(model, patients, 4000) for patients in PATIENTS]
        cells = (f"{c[0]:.1f}; {np.nanmin(c[1:]):.1f}–{np.nanmax(c[1:]):.1f}" for c in found)
        print(f"| {title} | {' | '.join(cells)} |")
