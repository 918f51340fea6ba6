"""A table of the transitions that have been seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.rollouts.features import Features

# Distinct (state, action, next state) triples remembered.
MAX_EDGES = 2**17


class Edges(NamedTuple):
    """
    One element for each distinct transition, in order of ``pairs``.

    :param pairs: The state times the number of actions, plus the action
    :param following: The next state. One more than the last stands for the end of an episode.
    :param rewards: The sum of its rewards
    """

    pairs: np.ndarray
    following: np.ndarray
    counts: np.ndarray
    rewards: np.ndarray


class Counts:
    """Counts the transitions among ``n_states`` numbered states, by Discrete actions."""

    def __init__(self, n_states: int, features: Features):
        assert features.n_actions is not None
        self.n_states, self.n_actions, self._features = n_states, features.n_actions, features
        # Each edge's code, then its count and its sum of rewards.
        self._codes: np.ndarray = np.zeros(0, np.int64)
        self._sums: np.ndarray = np.zeros((2, 0))

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def edges(self) -> Edges:
        """All that has been counted."""
        return Edges(*np.divmod(self._codes, self.n_states + 1), *self._sums)

    def add(self, episodes: Sequence[Episode]) -> None:
        """Count episodes whose observations are the numbers of states."""
        states = np.concatenate([episode.observations[:-1] for episode in episodes]).astype(np.int64)
        actions = self._features.action_indices(np.concatenate([episode.actions for episode in episodes]))
        following = np.concatenate([episode.observations[1:] for episode in episodes]).astype(np.int64)
        ends = np.cumsum([len(episode.rewards) for episode in episodes]) - 1
        following[ends[[episode.ending == Ending.TERMINATED for episode in episodes]]] = self.n_states
        rewards = np.concatenate([episode.rewards for episode in episodes])
        codes = np.concatenate([self._codes, (states * self.n_actions + actions) * (self.n_states + 1) + following])
        codes, edges = np.unique(codes, return_inverse=True)
        columns = np.concatenate([self._sums, [np.ones(len(rewards)), rewards]], 1)
        sums = np.array([np.bincount(edges, column) for column in columns])
        kept = np.sort(np.argsort(-sums[0])[:MAX_EDGES]) if len(codes) > MAX_EDGES else slice(None)
        self._codes, self._sums = codes[kept], sums[:, kept]

    def get_state(self) -> dict[str, np.ndarray]:
        return {"codes": self._codes, "sums": self._sums}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._codes, self._sums = state["codes"], state["sums"]
