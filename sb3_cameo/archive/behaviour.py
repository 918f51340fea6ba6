"""What a policy does, as a vector, and when two such vectors count as different."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sb3_cameo.rollouts import Episode
from sb3_cameo.rollouts.features import Features

Descriptor = Callable[[Episode], Any]

# Behaviours further apart than this are different: the user's own, moments of observations, and visits.
OWN_RADIUS, MOMENTS_RADIUS, VISITS_RADIUS = 0.12, 0.05, 0.05
# The distance made by one state that one policy always visits and another never does.
VISIT_WEIGHT = 0.18
MAX_VISIT_WIDTH = 256
# Behaviours within about this distance crowd each other.
CROWD = 0.16


class Behaviours:
    """
    Describes episodes.

    By default a descriptor holds which states were reached where observations are Discrete, and otherwise the mean and
    standard deviation of each standardised observation coordinate. Actions count only through what they change.

    :param features: The shared view of observations and actions
    :param descriptor: The user's own function of an episode
    """

    def __init__(self, features: Features, descriptor: Descriptor | None = None):
        self.features, self.descriptor = features, descriptor
        self.radius = OWN_RADIUS if descriptor else VISITS_RADIUS if features.n_states else MOMENTS_RADIUS
        self._n_states = features.n_states or 0
        # Large tables are hashed, with signs so that distances keep their expected size.
        codes = np.random.RandomState(0).randint(2 * MAX_VISIT_WIDTH, size=self._n_states)
        hashed = self._n_states > MAX_VISIT_WIDTH
        self._bins = codes // 2 if hashed else np.arange(self._n_states)
        self._signs = VISIT_WEIGHT * (codes % 2 * 2 - 1 if hashed else np.ones(self._n_states))

    def describe(self, episodes: Sequence[Episode]) -> np.ndarray:
        """One descriptor for each episode."""
        if self.descriptor is not None:
            return self._from_user(self.descriptor, episodes)
        lengths = np.array([len(episode.rewards) for episode in episodes])
        return self.of_observations(np.concatenate([episode.observations[1:] for episode in episodes]), lengths)

    def of_observations(self, reached: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The default descriptors of episodes of these lengths, whose observations are laid end to end."""
        if self._n_states:
            return self._visits(reached, lengths).astype(np.float32)
        return _moments(self.features.observations(reached), lengths).astype(np.float32)

    def scale(self, behaviours: np.ndarray) -> np.ndarray:
        """What to divide each coordinate by, given the behaviours in the set."""
        if self.descriptor is not None:
            return own_scale(behaviours)
        return np.ones(behaviours.shape[1], np.float32) if self._n_states else moments_scale(behaviours)

    def _visits(self, states: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        width = min(self._n_states, MAX_VISIT_WIDTH)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        owners, states = np.divmod(np.unique(owners * self._n_states + states), self._n_states)
        visits = np.bincount(owners * width + self._bins[states], self._signs[states], len(lengths) * width)
        return visits.reshape(-1, width)

    @staticmethod
    def _from_user(descriptor: Descriptor, episodes: Sequence[Episode]) -> np.ndarray:
        rows = [np.ravel(descriptor(episode)) for episode in episodes]
        for row in rows:
            if row.dtype.kind not in "biuf" or not 0 < len(row) == len(rows[0]) or not np.isfinite(row).all():
                raise ValueError(f"behaviour must return finite numbers, equally many for every episode; got {row!r}")
        return np.array(rows, np.float32)


def own_scale(behaviours: np.ndarray) -> np.ndarray:
    """The unit of each coordinate of a user's descriptor: its spread over these policies."""
    spread = np.maximum(behaviours.std(0, dtype=np.float64), 1e-4 * np.abs(behaviours).max(0))
    return np.where(spread > 0, spread, 1).astype(np.float32)


def moments_scale(behaviours: np.ndarray) -> np.ndarray:
    """The unit of means and standard deviations. Good policies often range far wider than those of the warm-up."""
    means, spreads = np.hsplit(behaviours, 2)
    return np.tile(np.maximum(np.sqrt(means.var(0) + np.square(spreads).mean(0)), 1), 2).astype(np.float32)


def distances_to(points: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function that gives the squared distance from each of its rows to each of these points."""
    # Centring keeps float32 from cancelling where the points lie far from the origin.
    centre = points[0]
    points = points - centre
    squares = np.einsum("ij,ij->i", points, points)

    def measure(others: np.ndarray) -> np.ndarray:
        others = others - centre
        return np.maximum(np.einsum("ij,ij->i", others, others)[:, None] + squares - 2 * others @ points.T, 0)

    return measure


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between every row of ``first`` and every row of ``second``."""
    return distances_to(second)(first)


def crowding(squared: np.ndarray) -> np.ndarray:
    """How many points are near, for each row of squared distances. Far ones count a little, so it falls all the way."""
    return (1 / (1 + squared / CROWD**2)).sum(1)


def _moments(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    starts, columns = np.cumsum(lengths) - lengths, np.ascontiguousarray(values.T, np.float64)
    means = np.add.reduceat(columns, starts, 1) / lengths
    variances = np.add.reduceat(np.square(columns), starts, 1) / lengths - np.square(means)
    return np.concatenate([means, np.sqrt(np.maximum(variances, 0))]).T
