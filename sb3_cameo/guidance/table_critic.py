"""Action values for Discrete observations and actions, by planning on counted transitions."""

from collections.abc import Sequence

import numpy as np

from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.rollouts.features import Features

GAMMA = 0.99
SWEEPS = 30
# Distinct (state, action, next state) triples remembered.
MAX_EDGES = 2**17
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
        # Each edge's code, then its count and its sum of rewards. One more state stands for the end of an episode.
        self._edges: tuple[np.ndarray, np.ndarray] = (np.zeros(0, np.int64), np.zeros((2, 0)))
        self.hopeful = hopeful
        #: Whether any action has led to more than one state.
        self.noisy = False
        self._unplanned: list[Episode] = []
        self._unplanned_steps = 0
        self.values, self.visits = np.zeros(self.shape), np.zeros(self.shape)
        #: Values when each untried action is taken to be as good as the best outcome seen.
        self.hopeful_values = np.zeros(self.shape)

    @property
    def n_edges(self) -> int:
        """The distinct transitions counted."""
        return len(self._edges[0])

    def observe(self, episodes: Sequence[Episode]) -> None:
        self._unplanned += episodes
        self._unplanned_steps += sum(len(episode.rewards) for episode in episodes)
        if self._unplanned_steps > STEPS_PER_PLAN * max(1, self.n_edges / 1000):
            episodes, self._unplanned, self._unplanned_steps = self._unplanned, [], 0
            self._count(episodes)
            self._plan(SWEEPS)

    def get_state(self) -> dict[str, np.ndarray]:
        return {"codes": self._edges[0], "sums": self._edges[1]}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._edges = state["codes"], state["sums"]
        if len(state["codes"]):
            self._plan(10 * SWEEPS)

    def _count(self, episodes: Sequence[Episode]) -> None:
        n_states, n_actions = self.shape
        states = np.concatenate([episode.observations[:-1] for episode in episodes]).astype(np.int64)
        actions = self.features.action_indices(np.concatenate([episode.actions for episode in episodes]))
        following = np.concatenate([episode.observations[1:] for episode in episodes]).astype(np.int64)
        lengths = np.array([len(episode.rewards) for episode in episodes])
        ends = lengths.cumsum() - 1
        following[ends[[episode.ending == Ending.TERMINATED for episode in episodes]]] = n_states
        rewards = np.concatenate([episode.rewards for episode in episodes])
        codes = np.concatenate([self._edges[0], (states * n_actions + actions) * (n_states + 1) + following])
        codes, edges = np.unique(codes, return_inverse=True)
        columns = np.concatenate([self._edges[1], [np.ones(len(rewards)), rewards]], 1)
        sums = np.array([np.bincount(edges, column) for column in columns])
        kept = np.sort(np.argsort(-sums[0])[:MAX_EDGES]) if len(codes) > MAX_EDGES else slice(None)
        self._edges = codes[kept], sums[:, kept]

    def _plan(self, sweeps: int) -> None:
        codes, (counts, rewards) = self._edges
        pairs, following = np.divmod(codes, self.shape[0] + 1)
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
