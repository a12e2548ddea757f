import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB

from fedcss.stats import mixtures
from fedcss.stats.mixtures import fit_mixtures, fit_releasable_mixtures, log_likelihood
from fedcss.strategies.gmm import GMM

FLOOR = 1e-6


def clumps(seed, images=200, features=6):
    random = np.random.default_rng(seed)
    side = random.random((images, features)) < 0.3
    return torch.from_numpy(random.normal(side * 0.2, 0.03 + 0.03 * side))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(st.integers(0, 999), st.integers(1, 3), st.integers(1, 30))
def test_em_agrees_with_scikit_learn_from_the_same_start(seed, components, iterations):
    features = clumps(seed, features=2)
    ours = fit_mixtures(features, components, FLOOR, learn_weights=True, iterations=iterations)
    expected = 0
    for at, column in enumerate(features.T.numpy()):
        variance = column.var() + FLOOR
        offsets = np.linspace(-0.7, 0.7, components) * (components > 1)
        theirs = GaussianMixture(
            components,
            covariance_type="diag",
            reg_covar=FLOOR,
            max_iter=iterations,
            weights_init=np.full(components, 1 / components),
            means_init=(column.mean() + offsets * math.sqrt(variance))[:, None],
            precisions_init=np.full((components, 1), 1 / variance),
            init_params="random",
        ).fit(column[:, None])
        np.testing.assert_allclose(ours.means[:, at], theirs.means_[:, 0], atol=1e-7)
        np.testing.assert_allclose(ours.stds[:, at] ** 2, theirs.covariances_[:, 0], atol=1e-7)
        np.testing.assert_allclose(ours.weights[:, at], theirs.weights_, atol=1e-6)
        expected += theirs.score_samples(column[:, None])
    np.testing.assert_allclose(log_likelihood(features, ours), expected, atol=1e-4)


def test_one_component_gives_naive_bayes():
    classes = [clumps(0, 150), clumps(1, 50) + 0.03]
    method, unseen = GMM(name="gmm", components=1), clumps(2)
    scores = []
    for features in classes:
        means, stds, _ = fit_mixtures(features, 1, floor=0)
        summary = {
            "means": means[None],
            "stds": stds[None],
            "counts": torch.tensor([len(features)]),
        }
        scores.append(method.score(unseen, summary))
    theirs = GaussianNB(var_smoothing=0).fit(torch.cat(classes), [0] * 150 + [1] * 50)
    np.testing.assert_allclose(torch.stack(scores, 1).softmax(1), theirs.predict_proba(unseen))


@given(st.integers(0, 999))
def test_with_equal_weights_the_likelihood_never_falls(seed):
    features = clumps(seed)
    fits = [fit_mixtures(features, 2, 0, iterations=n, tolerance=0) for n in range(1, 8)]
    likelihoods = torch.stack([log_likelihood(features, fit).sum() for fit in fits])
    assert (likelihoods.diff() > -1e-8).all()
    assert (fits[-1].weights == 0.5).all()


def test_blocks_do_not_change_the_fit(monkeypatch):
    whole = fit_mixtures(clumps(0), 2, FLOOR)
    monkeypatch.setitem(mixtures.BLOCK_VALUES, "cpu", 1)
    torch.testing.assert_close(fit_mixtures(clumps(0), 2, FLOOR), whole)


def test_pooling_weighs_each_site_by_its_count():
    fits = [fit_mixtures(clumps(seed, features=1) + seed, 2, FLOOR) for seed in (0, 1)]
    means, stds = (torch.stack([fit[part] for fit in fits]) for part in (0, 1))
    pooled = mixtures.pool_mixtures(means, stds, torch.tensor([30, 10]))
    points = torch.linspace(-0.2, 1.4, 30)[:, None]
    first, second = (log_likelihood(points, fit).exp() for fit in fits)
    torch.testing.assert_close(log_likelihood(points, pooled).exp(), 0.75 * first + 0.25 * second)


@pytest.mark.parametrize("rare", [1, 2])
def test_nothing_released_rests_on_one_or_two_images(rare):
    features = torch.zeros(21, 4)
    features[:rare, 0] = 0.9  # non-zero in just these
    features[:, 1] = torch.linspace(0.1, 0.12, 21)
    features[:rare, 1] = 0.9  # outliers that would get a component of their own
    features[:10, 2] = torch.linspace(0.5, 0.7, 10)
    features[10 : 10 + rare, 2] = 0.002  # the only values among the other component's zeros
    means, stds, _ = fit_releasable_mixtures(features, 2, FLOOR, support=3)
    assert (means[:, [0, 3]] == 0).all()
    torch.testing.assert_close(stds[:, [0, 3]], torch.full((2, 2), FLOOR**0.5))
    torch.testing.assert_close(means[:, 1], features[:, 1].mean().expand(2))
    torch.testing.assert_close(means[:, 2], torch.tensor([0, 0.6]))
    assert means[0, 2] == 0
