"""A mixture of moves that follows their measured yield."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_cameo.mcmc.moves import CrankNicolson, Move
from sb3_cameo.mcmc.priors import Prior

# The share of the cost spread evenly, so that a move that becomes useful is noticed.
EVEN_SHARE = 0.15
# An arm whose trials are cheap is tried up to this many times as often.
MAX_BARGAIN = 6


class Mixture:
    """
    Chooses among *arms*, each a move with one of its step sizes.

    :param moves: The moves
    :param prior: The prior, which enters the ratio of exact moves
    :param memory: Yields are averaged over about this many proposals
    """

    def __init__(self, moves: Sequence[Move], prior: Prior, memory: int = 400):
        self.moves, self.prior, self.memory = moves, prior, memory
        self._move_of = np.array([index for index, move in enumerate(moves) for _ in move.steps])
        self._step_of = np.array([step for move in moves for step in move.steps])
        #: The arms whose candidates owe nothing to the position.
        self.forgets = (self._step_of == 1) & np.array(
            [isinstance(move, CrankNicolson) and move.share == 1 for move in moves]
        )[self._move_of]
        # Rows: decayed sums of gain, cost and trials.
        self.tally = np.zeros((3, len(self._step_of)))

    def probabilities(self) -> np.ndarray:
        """The chance of each arm. Cost is shared out mostly by the square of the gain for a unit of it."""
        gain, cost, trials = self.tally
        if gain.sum() <= 0 or trials.sum() <= 0:
            return np.full(len(gain), 1 / len(gain))
        # Each arm starts from a few trials of average yield.
        usual_cost = cost.sum() / trials.sum()
        merit = np.square((gain + 8 * gain.sum() / trials.sum()) / (cost + 8 * usual_cost))
        shares = (1 - EVEN_SHARE) * merit / merit.sum() + EVEN_SHARE / len(gain)
        chances = shares / np.maximum((cost + usual_cost) / (trials + 1), usual_cost / MAX_BARGAIN)
        return chances / chances.sum()

    def propose(
        self, rng: np.random.Generator, positions: np.ndarray, context: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """
        :param context: Passed to each move as ``context.select(rows)``
        :return: Candidates, the log prior ratio plus Hastings term of each, and the arm that made it
        """
        available = np.array([move.available(context) for move in self.moves])[self._move_of]
        chances = self.probabilities() * available
        arms = rng.choice(len(chances), len(positions), p=chances / chances.sum())
        candidates, log_ratios = np.empty_like(positions), np.zeros(len(positions))
        for index in sorted(set(self._move_of[arms].tolist())):
            move, rows = self.moves[index], np.flatnonzero(self._move_of[arms] == index)
            current = positions[rows]
            moved, log_hastings = move.propose(rng, current, self._step_of[arms[rows], None], context.select(rows))
            if np.shape(moved) != current.shape or not np.isfinite(moved).all():
                raise ValueError(f"{type(move).__name__} must propose finite candidates of shape {current.shape}")
            candidates[rows] = moved
            if move.exact:
                log_ratios[rows] = self.prior.log_density(moved) - self.prior.log_density(current) + log_hastings
        return candidates, log_ratios, arms

    def share_of(self, kind: type[Move]) -> float:
        """The chance of choosing a move of this class."""
        return float(self.probabilities() @ np.array([isinstance(move, kind) for move in self.moves])[self._move_of])

    def charge(self, arm: int, cost: float) -> None:
        """Count one trial of an arm."""
        self.tally *= 1 - 1 / self.memory
        self.tally[1:, arm] += (cost, 1)

    def credit(self, arm: int, gain: float, cost: float = 0) -> None:
        """Add what a trial gained, and any cost that came after it."""
        self.tally[:2, arm] += (gain, cost)
