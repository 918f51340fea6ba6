"""What a policy does, as a vector, and when two such vectors count as different."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sb3_cameo.rollouts import Episode
from sb3_cameo.rollouts.features import Features

Descriptor = Callable[[Episode], Any]

# Behaviours further apart than this are different: the user's own, moments of observations, and visits.
OWN_RADIUS, MOMENTS_RADIUS, VISITS_RADIUS = 0.12, 0.04, 0.02
# Actions separate policies that see the same things, but count for less than what is seen.
ACTION_WEIGHT = 0.3
# The distance made by one (state, action) pair that one policy always visits and another never does.
VISIT_WEIGHT = 0.18
MAX_VISIT_WIDTH = 256
# Behaviours within about this distance crowd each other.
CROWD = 0.16


class Behaviours:
    """
    Describes episodes.

    By default a descriptor holds which (state, action) pairs were visited where observations are Discrete, and
    otherwise the mean and standard deviation of each standardised observation and action coordinate.

    :param features: The shared view of observations and actions
    :param descriptor: The user's own function of an episode
    """

    def __init__(self, features: Features, descriptor: Descriptor | None = None):
        self.features, self.descriptor = features, descriptor
        self.radius = OWN_RADIUS if descriptor else VISITS_RADIUS if features.n_states else MOMENTS_RADIUS
        self._n_pairs = (features.n_states or 0) * (features.n_actions or 1)
        # Large tables are hashed, with signs so that distances keep their expected size.
        codes = np.random.RandomState(0).randint(2 * MAX_VISIT_WIDTH, size=self._n_pairs)
        hashed = self._n_pairs > MAX_VISIT_WIDTH
        self._bins = codes // 2 if hashed else np.arange(self._n_pairs)
        self._signs = VISIT_WEIGHT * (codes % 2 * 2 - 1 if hashed else np.ones(self._n_pairs))

    def describe(self, episodes: Sequence[Episode]) -> np.ndarray:
        """One descriptor for each episode."""
        if self.descriptor is not None:
            return self._from_user(self.descriptor, episodes)
        features = self.features
        lengths = np.array([len(episode.rewards) for episode in episodes])
        observations = np.concatenate([episode.observations[:-1] for episode in episodes])
        actions = np.concatenate([episode.actions for episode in episodes])
        if features.n_states is None:
            parts = [_moments(features.observations(observations), lengths)]
        elif features.n_actions is None:
            parts = [self._visits(observations, lengths)]
        else:
            parts = [self._visits(observations * features.n_actions + features.action_indices(actions), lengths)]
        if features.n_states is None or features.n_actions is None:
            parts.append(ACTION_WEIGHT * _moments(features.actions(actions), lengths))
        return np.concatenate(parts, 1, dtype=np.float32)

    def from_moments(self, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """The default descriptor, from the moments of the observation features and then the action features."""
        width = self.features.observation_width
        of_actions = ACTION_WEIGHT * np.hstack([means[:, width:], spreads[:, width:]])
        return np.hstack([means[:, :width], spreads[:, :width], of_actions], dtype=np.float32)

    def scale(self, behaviours: np.ndarray) -> np.ndarray:
        """What to divide each coordinate by, given the behaviours in the set."""
        if self.descriptor is not None:
            spread = behaviours.std(0, dtype=np.float64)
            spread = np.maximum(spread, 1e-4 * np.abs(behaviours).max(0))
            return np.where(spread > 0, spread, 1).astype(np.float32)
        scale = np.ones(behaviours.shape[1], np.float32)
        if self.features.n_states is None:
            # Good policies often range far wider than those of the warm-up.
            width = self.features.observation_width
            means, spreads = behaviours[:, :width], behaviours[:, width : 2 * width]
            scale[: 2 * width] = np.tile(np.maximum(np.sqrt(means.var(0) + np.square(spreads).mean(0)), 1), 2)
        return scale

    def _visits(self, pairs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        width = min(self._n_pairs, MAX_VISIT_WIDTH)
        owners = np.repeat(np.arange(len(lengths)), lengths)
        owners, pairs = np.divmod(np.unique(owners * self._n_pairs + pairs), self._n_pairs)
        visits = np.bincount(owners * width + self._bins[pairs], self._signs[pairs], len(lengths) * width)
        return visits.reshape(-1, width)

    @staticmethod
    def _from_user(descriptor: Descriptor, episodes: Sequence[Episode]) -> np.ndarray:
        rows = [np.ravel(descriptor(episode)) for episode in episodes]
        for row in rows:
            if row.dtype.kind not in "biuf" or not 0 < len(row) == len(rows[0]) or not np.isfinite(row).all():
                raise ValueError(f"behaviour must return finite numbers, equally many for every episode; got {row!r}")
        return np.array(rows, np.float32)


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
