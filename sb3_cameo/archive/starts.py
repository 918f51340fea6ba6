"""Takes the luck of an episode's first observation out of its behaviour, as a control variate."""

import numpy as np

from sb3_cameo.rollouts.features import Features

N_WAVES = 96
# Starts seen before the basis is drawn, and the episodes between fits.
N_FIRST, REFIT = 64, 256
# The ridge, and the weight that each fit leaves to earlier episodes.
RIDGE, FADING = 4.0, 0.8


class StartEffect:
    """
    A ridge regression, over all policies, of how an episode's descriptor departs from its policy's mean.

    Its forecast averages to zero over the starts, so subtracting it leaves each mean as it was, with less noise. Where
    starts vary much, as with a random target, policies are then told apart in far fewer episodes. It is not saved.
    """

    def __init__(self, features: Features):
        self._features = features
        self._first: list[np.ndarray] = []
        self._basis: tuple[np.ndarray, ...] | None = None
        self._total, self._n_seen, self._n_new = np.zeros(1), 0, 0
        self._gram = self._cross = np.zeros((1, 1))
        self._weights: np.ndarray | None = None
        # How its forecasts have matched new episodes, and their size. The ratio shrinks a useless fit to nothing.
        self._match = np.zeros(2)

    def witness(self, starts: np.ndarray) -> None:
        """Note the first observations of any episodes."""
        if self._basis is not None:
            self._total, self._n_seen = self._total + self._expand(starts).sum(0), self._n_seen + len(starts)
        elif len(self._first) < N_FIRST:
            self._first += list(self._features.observations(starts))
            if len(self._first) >= N_FIRST and (varies := np.ptp(self._first, axis=0) > 0).any():
                rng, spread = np.random.default_rng(0), np.where(varies, np.std(self._first, 0), np.inf)
                waves = rng.normal(0, 1.5 / np.sqrt(varies.sum()), (len(spread), N_WAVES))
                self._basis = np.mean(self._first, 0), spread, waves, rng.uniform(0, 2 * np.pi, N_WAVES)

    def remove(self, starts: np.ndarray, behaviours: np.ndarray, mean: np.ndarray | None) -> np.ndarray:
        """
        The descriptors of some episodes of one policy, less the effect of their starts.

        :param mean: The policy's mean descriptor, if it is known well enough to learn from
        """
        if self._n_seen < REFIT:
            return behaviours
        inputs = self._expand(starts) - self._total / self._n_seen
        effects = np.zeros(behaviours.shape) if self._weights is None else inputs @ self._weights
        trust = np.clip(self._match[0] / (self._match[1] or 1), 0, 1)
        if mean is not None:
            departures = behaviours - mean
            self._match = self._match + np.array([np.vdot(effects, departures), np.vdot(effects, effects)])
            self._gram, self._cross = self._gram + inputs.T @ inputs, self._cross + inputs.T @ departures
            self._n_new += len(inputs)
            if self._n_new >= REFIT:
                self._weights = np.linalg.solve(self._gram + RIDGE * np.eye(len(self._gram)), self._cross)
                self._gram, self._cross, self._match = (FADING * x for x in (self._gram, self._cross, self._match))
                self._n_new = 0
        return (behaviours - trust * effects).astype(np.float32)

    def _expand(self, starts: np.ndarray) -> np.ndarray:
        assert self._basis is not None
        centre, spread, waves, phases = self._basis
        standard = ((self._features.observations(starts) - centre) / spread).clip(-5, 5)
        return np.hstack([standard, np.cos(standard @ waves + phases)])
