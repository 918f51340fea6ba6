"""Distances between behaviours, with the noise of their episodes taken out."""

from functools import cached_property

import numpy as np

from sb3_cameo.archive.behaviour import Behaviours, squared_distances
from sb3_cameo.archive.estimates import Estimates

# Two behaviours differ if their distance exceeds the radius by this many of its standard errors.
BEYOND_NOISE = 3.0
# They are one again if it falls to this many, since one of many looks may have been lucky.
STILL_BEYOND_NOISE = 2.0
# A candidate's own scatter is pulled towards the usual one, as if by this many episodes.
BORROWED = 2
# The most distance that the spread of returns can make.
RISK_WEIGHT = 0.3
# No direction counts as less noisy than this share of the mean, since the covariance is only an estimate.
SHRINKAGE = 0.1


class Positions:
    """
    Where each candidate lies. Beside the default descriptor, the spread of its returns and its cost count too.

    :param covariance: That of the descriptor between the episodes of one policy
    :param gap: The unit of return
    """

    def __init__(self, estimates: Estimates, behaviours: Behaviours, covariance: np.ndarray, gap: float):
        candidates, n = estimates.candidates, estimates.divisor
        raw = np.concatenate([each.evidence.behaviour for each in candidates]).reshape(len(n), -1)
        self.scale, self.radius = behaviours.scale(raw), behaviours.radius
        #: Each candidate's scaled descriptor, and the same with any further coordinates.
        self.behaviours = self.points = raw / self.scale
        #: How much noise adds to the squared distance from each.
        self.noise, self._degrees = np.zeros(len(n)), 1.0
        self._covariance: np.ndarray | None = None
        if covariance.any():
            self._covariance = covariance = covariance / np.outer(self.scale, self.scale)
            scatter = np.array([np.broadcast_to(each.scatter, self.scale.shape) for each in candidates])
            self.noise = (scatter @ self.scale**-2 + BORROWED * covariance.trace()) / (n - 1 + BORROWED) / n
            self._degrees = covariance.trace() ** 2 / np.square(covariance).sum()
        if behaviours.descriptor is None:
            spread = np.sqrt(estimates.return_squares / np.maximum(n - 1, 1))
            spread = RISK_WEIGHT * spread / np.maximum(spread + gap, 1e-300)
            unit = np.abs(estimates.cost[0]).max() or np.inf
            self.points = np.column_stack([self.points, spread, estimates.cost[0] / unit]).astype(np.float32)
            self.noise = self.noise + np.square(spread) / n + estimates.cost[1] / np.square(n * unit)

    def squared(self, rows: np.ndarray, others: np.ndarray, doubt: np.ndarray | float = 0.0) -> np.ndarray:
        """Unbiased squared distances between candidates, less ``doubt`` of the errors that they would have at zero."""
        if not len(others):
            return np.zeros((len(rows), 0))
        noise = self.noise[rows, None] + self.noise[others]
        distances = squared_distances(self.points[rows], self.points[others])
        return distances - noise * np.where(doubt, _quantile(doubt, self._degrees), 1)

    def guess(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """By how much squared distances exceed the radius, shrunk by their noise. It suits a few episodes."""
        if not len(others):
            return np.zeros((len(rows), 0))
        excess, usual = squared_distances(self.points[rows], self.points[others]) - self.radius**2, 9 * self.radius**2
        return excess * usual / (usual + self.noise[rows, None] + self.noise[others])

    def surplus(self, rows: np.ndarray, others: np.ndarray, doubt: np.ndarray | float) -> np.ndarray:
        """By how much squared distances exceed the radius, less ``doubt`` errors, or fewer if they are surely real."""
        if not len(others) or self._covariance is None:
            return self.squared(rows, others, doubt) - self.radius**2
        # Hotelling's test. Noise lies mostly in a few directions, and a difference in the others shows far sooner.
        points, trace, degrees = self._whitened
        noise = (self.noise[rows, None] + self.noise[others]) * trace
        real = squared_distances(points[rows], points[others]) > noise * _quantile(np.maximum(doubt + 1, 1.5), degrees)
        surplus = self.squared(rows, others, doubt) - self.radius**2
        # Until a verdict is due, a real difference that may exceed the radius is enough to go on.
        lesser = self.squared(rows, others, np.where(doubt, doubt / 6, -2)) - self.radius**2
        lesser = np.where(doubt, lesser, np.minimum(lesser, self.radius**2))
        return np.where(real, np.maximum(lesser, surplus), surplus)

    @cached_property
    def _whitened(self) -> tuple[np.ndarray, float, float]:
        """The behaviours in units of their noise, by what that multiplies ``noise``, and its degrees of freedom."""
        assert self._covariance is not None
        variances, axes = np.linalg.eigh(self._covariance)
        padded = variances.clip(0) + SHRINKAGE * variances.mean()
        left = variances.clip(0) / padded
        return self.behaviours @ axes / np.sqrt(padded), left.sum() / variances.sum(), left.sum() ** 2 / (left @ left)

    def twins(self, row: int, others: np.ndarray, doubt: float = BEYOND_NOISE) -> np.ndarray:
        """Those of the ``others`` from which this candidate has not been shown to differ."""
        return others[self.surplus(np.array([row]), others, doubt)[0] <= 0]


def _quantile(errors: np.ndarray | float, degrees: float) -> np.ndarray:
    """Wilson and Hilferty's quantile of a chi-square, over its mean. Noise in few directions has a long tail."""
    spread = np.sqrt(2 / 9 / degrees)
    return np.maximum(1 - spread**2 + errors * spread, 0) ** 3
