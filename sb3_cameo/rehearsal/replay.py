"""The real steps that the model learns from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_cameo.guidance.replay_buffer import ReplayBuffer
from sb3_cameo.policies.basis import input_statistics
from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.rollouts.features import Features

# Rows kept: steps of any kind, the last few steps before terminations, and first observations.
N_STEPS, N_ENDINGS, N_STARTS = 60_000, 12_000, 512
LAST_FEW = 4
# Quick failures are many and alike. Past this many rows, a short episode's ending is less likely to be kept.
FEW_ENDINGS = 200


class Steps(NamedTuple):
    """One row for each step. ``inputs`` are its observation and then its action's features."""

    inputs: np.ndarray
    following: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray

    @property
    def observations(self) -> np.ndarray:
        """The observation before each step."""
        return self.inputs[:, : self.following.shape[1]]


class Replay:
    """A sample of all steps taken. Like SB3's replay buffers, it is not saved."""

    def __init__(self, features: Features, rng: np.random.Generator):
        self.features, self.rng, self._width = features, rng, len(features.mean)
        n_columns = 2 * self._width + features.action_width + 2
        self._steps, self._endings = (ReplayBuffer(size, n_columns, rng) for size in (N_STEPS, N_ENDINGS))
        self._starts = ReplayBuffer(N_STARTS, self._width, rng)
        self.n_seen = self._limit = self._longest = 0
        #: Whether anything seen so far could make one policy better than another.
        self.informative = False

    @property
    def horizon(self) -> int:
        """The length at which episodes are cut, as far as is known."""
        return self._limit or 2 * self._longest

    @property
    def starts(self) -> np.ndarray:
        """The first observations held."""
        return self._starts.rows

    def observe(self, episodes: Sequence[Episode]) -> None:
        """Store some of these episodes' steps."""
        if not episodes:
            return
        observations, actions, rewards = (np.concatenate(part) for part in list(zip(*episodes, strict=True))[1:4])
        lengths = np.array([len(episode.rewards) for episode in episodes])
        endings = np.array([episode.ending for episode in episodes])
        self._longest = max(self._longest, int(lengths.max()))
        # CAMEO's cap can fall, while an env may truncate some episodes before its limit.
        capped, truncated = (int(lengths[endings == end].max(initial=0)) for end in (Ending.CAPPED, Ending.TRUNCATED))
        self._limit = capped or max(self._limit, truncated)

        owners, terminated = np.arange(len(episodes)).repeat(lengths), endings == Ending.TERMINATED
        left = np.where(terminated[owners], lengths.cumsum()[owners] - np.arange(len(owners)), np.inf)
        noted = (self.rng.random(len(lengths)) * self.horizon < 3 * lengths) | (len(self._endings) < FEW_ENDINGS)
        sampled = self.rng.random(len(owners)) * (self.n_seen + len(owners)) < 2 * N_STEPS
        for buffer, kept in ((self._steps, sampled), (self._endings, (left <= LAST_FEW) & noted[owners])):
            if len(steps := np.flatnonzero(kept)):
                # Each episode has one more observation than it has steps.
                rows, taken = steps + owners[steps], self.features.actions(actions[steps])
                columns = observations[rows], taken, observations[rows + 1], rewards[steps], left[steps] == 1
                buffer.add(np.column_stack(columns))
        self._starts.add(np.array([episode.observations[0] for episode in episodes]))
        self.n_seen += len(owners)
        self.informative = self.informative or bool(terminated.any() or np.ptp(self._steps.rows[:, -2]))

    def all(self) -> Steps:
        """Every step held."""
        return self._split(np.vstack([self._steps.rows, self._endings.rows]))

    def draw(self, n: int, with_endings: bool = False) -> Steps:
        """Random steps. With ``with_endings``, a third of them are among the last before a termination."""
        rows = self._steps.draw(n)
        if with_endings and len(self._endings):
            rows[::3] = self._endings.draw(len(rows[::3]))
        return self._split(rows)

    def draw_starts(self, n: int) -> np.ndarray:
        """An even number of first observations, in pairs that lie about opposite, so that a few stand for all."""
        drawn, starts = self._starts.draw(n // 2), self.starts
        mean, scale = input_statistics(starts)
        nearest = np.square((drawn[:, None] + starts - 2 * mean) / scale).sum(2).argmin(1)
        return np.stack([drawn, starts[nearest]], 1).reshape(n, -1)

    def _split(self, rows: np.ndarray) -> Steps:
        return Steps(rows[:, : -2 - self._width], rows[:, -2 - self._width : -2], rows[:, -2], rows[:, -1] == 1)
