"""Action values for Discrete observations and actions, by planning on counted transitions."""

from collections.abc import Sequence

import numpy as np

from sb3_cameo.guidance.counts import Counts
from sb3_cameo.rollouts import Episode
from sb3_cameo.rollouts.features import Features

GAMMA = 0.99
SWEEPS = 30
# Env steps between plans, for each thousand edges.
STEPS_PER_PLAN = 1000


class TableCritic:
    """
    Fitted Q iteration on the transitions seen so far. It never reads the env's own model.

    :param features: The shared view of observations and actions
    :param hopeful: Whether to plan towards untried actions too
    """

    #: Whether it has learned enough to guide a move.
    ready = False

    def __init__(self, features: Features, hopeful: bool):
        assert features.n_states is not None and features.n_actions is not None
        self.features, self.shape = features, (features.n_states, features.n_actions)
        self._counts = Counts(features.n_states, features)
        self.hopeful = hopeful
        #: Whether any action has led to more than one state.
        self.noisy = False
        self._unplanned: list[Episode] = []
        self._unplanned_steps = 0
        self.values, self.visits = np.zeros(self.shape), np.zeros(self.shape)
        #: Values when each untried action is taken to be as good as the best outcome seen.
        self.hopeful_values = np.zeros(self.shape)

    def observe(self, episodes: Sequence[Episode]) -> None:
        self._unplanned += episodes
        self._unplanned_steps += sum(len(episode.rewards) for episode in episodes)
        if self._unplanned_steps > STEPS_PER_PLAN * max(1, len(self._counts) / 1000):
            episodes, self._unplanned, self._unplanned_steps = self._unplanned, [], 0
            self._counts.add(episodes)
            self._plan(SWEEPS)

    def get_state(self) -> dict[str, np.ndarray]:
        return self._counts.get_state()

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._counts.set_state(state)
        if len(self._counts):
            self._plan(10 * SWEEPS)

    def _plan(self, sweeps: int) -> None:
        pairs, following, counts, rewards = self._counts.edges
        size = self.values.size
        visits = np.bincount(pairs, counts, size).astype(float)
        chances, means = counts / visits[pairs], np.bincount(pairs, rewards, size) / np.maximum(visits, 1)
        untried, edge_means = visits == 0, rewards / counts

        def sweep(values: np.ndarray, untried_value: float) -> np.ndarray:
            best = np.zeros(self.shape[0] + 1)
            for _ in range(sweeps):
                best[:-1] = values.max(1)
                flat = means + GAMMA * np.bincount(pairs, chances * best[following], size)
                flat[untried] = untried_value
                values = flat.reshape(self.shape)
            return values

        self.values = sweep(self.values, min(edge_means.min(), 0) / (1 - GAMMA))
        hope = max(self.values.max(), edge_means.max(), 0) + (np.abs(edge_means).mean() or 1)
        self.hopeful_values = sweep(self.hopeful_values, hope) if self.hopeful else self.values
        self.noisy = bool((chances < 1).any())
        self.visits, self.ready = visits.reshape(self.shape), True
