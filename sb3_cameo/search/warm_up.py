"""What the first episodes show: the scale of the inputs, and how well random policies do."""

from collections.abc import Sequence

import numpy as np

from sb3_cameo.archive.estimates import RandomPlay
from sb3_cameo.archive.limits import Limits
from sb3_cameo.rollouts import Ending
from sb3_cameo.search.summaries import Summary
from sb3_cameo.utility import MeanReturn

# Warm-up ends after this many episodes, or after two and this many steps.
WARM_UP_EPISODES, WARM_UP_STEPS = 12, 1500
# The baseline rests on at least this many random policies, and at most that many.
MIN_RANDOM, MAX_RANDOM = 6, 8192


class WarmUp:
    """Collects observations until there are enough to standardise by."""

    def __init__(self) -> None:
        self._samples: list[np.ndarray] = []
        self._steps = 0
        #: Each episode's return, cost and measures.
        self.outcomes: list[tuple[float, ...]] = []

    def observe(self, summaries: Sequence[Summary]) -> np.ndarray | None:
        """Add episodes, and return a sample of all their observations once the warm-up is over."""
        for episode in (summary.episode for summary in summaries):
            self.outcomes.append((episode.total_reward, episode.cost, *episode.measures))
            self._samples.append(episode.observations[:: 1 + len(episode.rewards) // 128].copy())
            self._steps += len(episode.rewards)
        if len(self._samples) < (2 if self._steps >= WARM_UP_STEPS else WARM_UP_EPISODES):
            return None
        samples, self._samples = self._samples, []
        return np.concatenate(samples)


class Baseline:
    """
    The returns of random policies.

    :param rows: For each, its return; and the same again, or minus infinity if only CAMEO's cap bounded it; and
        whether it broke a limit
    """

    def __init__(self, rows: np.ndarray | None = None):
        self.rows = np.zeros((0, 3)) if rows is None else rows

    def observe(self, episode: Summary, cost_weight: float, limits: Limits) -> None:
        """Add the episode of a random policy, unless there are enough."""
        if len(self.rows) < MAX_RANDOM:
            total = episode.total_reward - cost_weight * episode.cost
            unbounded = episode.ending == Ending.CAPPED and total < 0
            broke = float((episode.outcome[limits.columns] > limits.most).any())
            self.rows = np.vstack([self.rows, (total, -np.inf if unbounded else total, broke)])

    @property
    def returns(self) -> np.ndarray:
        """Their returns."""
        return self.rows[:, 0]

    def play(self, utility: MeanReturn) -> RandomPlay:
        """Their summary, whose mean is a worth like the candidates'. The quartile does not depend on the cap."""
        if not (n := len(self.rows)):
            return RandomPlay()
        # What is won by breaking a limit is no yardstick for a policy that keeps it.
        kept = self.rows[:, 2] == 0
        values = utility.values(np.where(kept, self.returns, self.returns.min()))
        error = values.std(ddof=1) / np.sqrt(n) if n >= MIN_RANDOM else np.inf
        poor = np.sort(self.rows[kept, 1])[kept.sum() // 4] if kept.any() else self.rows[:, 1].min()
        return RandomPlay(float(values.mean()), float(error), float(poor))
