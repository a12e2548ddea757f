"""95% intervals by patient, from sums that add over sites and over the folds of a data set.

A class's score is a ratio of two sums over groups, such as its hits over its images. Its variance
is that of the linearised ratio, with the group as the unit. The interval is a score interval like
Wilson's, for the effective number of groups. docs/metrics.md has its measured coverage.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

FEWEST_GROUPS = 10
"""A class with fewer groups gets no interval. A mean over several classes needs twice as many."""
UNSEEN_IN_A_CLASS, UNSEEN_IN_A_MEAN = 0.18, 0.3
"""How far a bound allows for groups that score 0 or 100, though the test set shows none of them.

At 0 the interval is Wilson's. At 1, all of the way to the bound is put down to such groups. These
values, and twice the groups as degrees of freedom, came nearest to 95% in simulation.
"""
TERMS = 6


def group_sums(numerators: Floats, denominators: Floats, present: NDArray[np.bool_]) -> Floats:
    """Reduce the (groups, classes) terms of a ratio to what a site sends of them.

    `present` says which groups a class's score rests on. The result has a column for each class.
    Its first rows are the count of those groups and the sums of a, b, aa, ab and bb, for the
    numerator a and the denominator b. The others are the products of the classes' residuals about
    the site's own scores, which show how classes vary together without showing a group's score.
    """
    a, b = numerators, denominators
    residuals = a - b * _ratio(a.sum(0), b.sum(0))
    terms = [one.sum(0) for one in (present, a, b, a * a, a * b, b * b)]
    return np.vstack([*terms, np.einsum("gc,gd->cd", residuals, residuals)])


def ratios(sums: Floats) -> Floats:
    """Return each class's score, given its `group_sums`, or NaN where no group stands behind it."""
    return np.where(sums[0] > 0, _ratio(sums[1], sums[2]), np.nan)


@dataclass(frozen=True)
class Uncertainty:
    """The intervals of a score in per cent, given the total of some sites' `group_sums`.

    An interval is a pair of bounds in per cent, which are NaN if there are too few groups.
    """

    sums: Floats

    @cached_property
    def of_classes(self) -> Floats:
        """The interval of each class, shaped (classes, 2)."""
        groups = self._groups
        dispersions = self._dispersions * groups / (groups - 1).clip(1)
        bounds = _score_interval(self._shares, dispersions, groups, groups, UNSEEN_IN_A_CLASS)
        return np.where(self.sums[0] >= FEWEST_GROUPS, bounds, np.nan).T

    def of_mean(self, members: NDArray[np.bool_]) -> Floats:
        """Return the interval of the mean over some classes, each of which has a score.

        A class of few groups says little of its own variance, so each borrows one group's worth
        from all the classes together.
        """
        if members.sum() == 1:
            return self.of_classes[members][0]
        if self.sums[0, members].sum() < 2 * FEWEST_GROUPS:
            return np.full(2, np.nan)
        groups, shares = self._groups[members], self._shares[members]
        squares = self._dispersions[members] * shares * (1 - shares) * groups
        usual = squares.sum() / max(1, (groups - 1).sum())
        variances = (squares + usual) / groups**2
        errors, mean = np.sqrt(variances) / len(shares), shares.mean()
        variance = errors @ self._correlations[members][:, members] @ errors
        size = len(groups) ** 2 / (1 / groups).sum()
        dispersion = _ratio(variance * size, mean * (1 - mean)) if variance else np.ones(())
        return _score_interval(mean, dispersion, size, size / len(groups), UNSEEN_IN_A_MEAN)

    @cached_property
    def _shares(self) -> Floats:
        return (_ratio(self.sums[1], self.sums[2]) / 100).clip(0, 1)

    @cached_property
    def _groups(self) -> Floats:
        """Kish's effective number, which is lower where a few groups have most of the weight."""
        return _ratio(self.sums[2] ** 2, self.sums[5]).clip(1)

    @cached_property
    def _dispersions(self) -> Floats:
        """The variance between groups, as a share of what it would be were each 0 or 100."""
        aa, ab, bb = self.sums[3:TERMS]
        shares = self._shares
        squares = (aa / 100**2 - 2 * shares * ab / 100 + shares**2 * bb).clip(0)
        most = shares * (1 - shares) * bb
        return np.where(most > 1e-9 * bb, _ratio(squares, most), 1)

    @cached_property
    def _correlations(self) -> Floats:
        products = self.sums[TERMS:]
        scales = np.sqrt(products.diagonal())
        correlations = _ratio(products, np.outer(scales, scales))
        np.fill_diagonal(correlations, 1)
        return correlations


def _score_interval(
    share: Floats, dispersion: Floats, size: Floats, groups: Floats, unseen: float
) -> Floats:
    """Solve (bound - share)^2 = t^2 variance(bound) / size for both bounds, in per cent.

    Below the share p, one group's variance at a bound x is x (dispersion (1 - p) + growth (p - x)).
    Above it, the same holds of 1 - p and 1 - x. `groups` are those of one class.
    """
    from scipy.special import stdtrit

    pull = stdtrit(2 * groups, 0.975) ** 2 / size
    growth = dispersion + unseen * np.maximum(1 - dispersion, 0)
    room = np.stack([share, 1 - share])
    slope, scale = pull * (growth * room - dispersion * (1 - room)) / 2, 1 + pull * growth
    down, up = (slope + np.sqrt(slope**2 + scale * pull * dispersion * share * (1 - share))) / scale
    return 100 * np.stack([share - down, share + up]).clip(0, 1)


def _ratio(numerators: Floats, denominators: Floats) -> Floats:
    return numerators / np.where(denominators > 0, denominators, np.inf)
