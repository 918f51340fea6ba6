"""How good each candidate looks, and so where the level is. Estimates steer the search; they admit no policy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sb3_cameo.archive.candidate import ANCHOR, Candidate
from sb3_cameo.archive.limits import Limits
from sb3_cameo.utility import CVaR

# Fresh episodes before a candidate can lead.
MIN_EPISODES = 4
# A candidate's variance is pulled towards that of all, as if by this many episodes.
BORROWED = 3
# Standard errors that count as clear.
CLEAR = 2.0
# A candidate is expected to have the losses of this many episodes of those that look as good as it does.
NEIGHBOURHOOD = 200
# The gap to random policies counts for at most this many times the best policy's gross reward.
GAP_LIMIT = 6


@dataclass(frozen=True)
class RandomPlay:
    """
    The returns of random policies.

    :param error: The standard error of their mean
    :param poor: Their lower quartile
    """

    mean: float = -math.inf
    error: float = math.inf
    poor: float = -math.inf


class Estimates:
    """
    One array element for each candidate.

    :param candidates: At least one
    :param variance: The variance of a return, for use until some candidate has two episodes
    :param history: For each candidate that is gone: its median return, its episodes, and their summed shortfall from it
    :param limits: One that seems to break them has a penalty in its ``mean``. One that clearly keeps them leads.
    """

    def __init__(self, candidates: Sequence[Candidate], variance: float, history: np.ndarray, limits: Limits):
        self.candidates, self.limits = candidates, limits
        self.uids = np.array([candidate.uid for candidate in candidates])
        columns = np.concatenate([each.summary for each in candidates]).reshape(len(candidates), -1).T.copy()
        self.count, self.mean, squares, self.worst, self.length, self.gross = columns[:6]
        self._tail, self.cost, self.return_squares, self.streak = columns[6:8], columns[8:10], columns[10], columns[11]
        self.nominated, self.ex_member = columns[14:] > 0
        self.history, self._past = columns[[12, 0, 13]].T, history
        self.divisor = np.maximum(self.count, 1)
        degrees = (self.divisor - 1).sum()
        #: The variance of one episode's value, over all candidates and for each, which is pulled towards that.
        self.pooled = float(squares.sum() / degrees) if degrees else variance
        self.variance = (squares + BORROWED * self.pooled) / (self.divisor - 1 + BORROWED)
        self.error = np.sqrt(self.variance / self.divisor)

        # Many have a few episodes, so one of them is bound to be very lucky.
        doubt = CLEAR + MIN_EPISODES / np.sqrt(self.divisor)
        self._low = np.where(self.count >= MIN_EPISODES, self.mean - doubt * self.error, -np.inf)
        if limits:
            self._penalise()
        self.sources = np.array([candidate.source for candidate in candidates])
        #: The candidate with the highest lower bound, if any has enough episodes; and that of each source.
        self.leader = self._leader(np.ones(len(candidates), bool))
        self.leaders = {name: self._leader(self.sources == name) for name in sorted(set(self.sources.tolist()))}
        self.best_mean = -math.inf if self.leader is None else float(self.mean[self.leader])
        self.anchor = int(found[0]) if len(found := np.flatnonzero(self.uids == ANCHOR)) else None

    def _penalise(self) -> None:
        limits, run = self.limits, self.count > 0
        self.costs, squares, self.highest_costs = np.array([each.costs for each in self.candidates]).transpose(1, 0, 2)
        degrees = self.divisor[:, None] - 1
        self.cost_variances = (squares + BORROWED * squares.sum(0) / max(degrees.sum(), 1)) / (degrees + BORROWED)
        self.cost_errors = np.sqrt(self.cost_variances / self.divisor[:, None])
        # A limit at the lowest cost leaves no room for doubt, so there a clean record has to do.
        doubt = (CLEAR + 1) * self.cost_errors * (limits.most > limits.lowest)
        self._feasible = limits.excess(self.costs + doubt) == 0
        # A candidate with no episode yet has its penalty in its fitness.
        self.mean = self.mean - run * limits.penalty(self.costs)
        self._low -= limits.penalty(self.costs + doubt)
        self._low -= ~self._feasible * 2 * np.ptp(np.append(self._low[np.isfinite(self._low)], self.mean))

    @property
    def any_feasible(self) -> bool:
        """Whether some candidate clearly keeps the limits."""
        return not self.limits or bool((self._feasible & (self.count >= MIN_EPISODES)).any())

    def _leader(self, among: np.ndarray) -> int | None:
        index = int(np.where(among, self._low, -np.inf).argmax())
        return index if among[index] and self._low[index] > -np.inf else None

    @cached_property
    def hidden_losses(self) -> np.ndarray:
        """The mean loss that each has yet to show. It keeps those that buy return with a rare loss from the tests."""
        losses, rows = np.zeros(len(self.count)), np.flatnonzero(self.count < NEIGHBOURHOOD)
        medians, counts, shortfalls = np.vstack([self.history[self.count > 1], self._past]).T
        if shortfalls.max(initial=0) > 0 and len(rows):
            # Where medians tie, they say nothing.
            gaps = np.abs(self.history[rows, :1] - medians)
            order = np.argsort(np.where(gaps > 0, gaps, np.inf), 1)
            counts = np.where(np.take_along_axis(gaps, order, 1) > 0, counts[order], 0)
            taken = np.clip((NEIGHBOURHOOD - self.count[rows])[:, None] - (counts.cumsum(1) - counts), 0, counts)
            usual = (taken / np.maximum(counts, 1) * shortfalls[order]).sum(1)
            losses[rows] = (usual - taken.sum(1) * self.history[rows, 2] / self.divisor[rows]) / NEIGHBOURHOOD
        return np.maximum(losses, 0)

    @cached_property
    def reference(self) -> int | None:
        """What a level without a target is relative to: the leader net of hidden losses, or else a trained policy."""
        if self.anchor is None or self.limits:
            return None if self.leader is None else int((self._low - self.hidden_losses).argmax())
        return self.anchor if self.count[self.anchor] >= MIN_EPISODES else None

    def gap(self, random: RandomPlay) -> float:
        """From the reference down to a poor random policy."""
        if (index := self.reference) is None:
            return 0.0
        return float(min(max(self.mean[index] - random.poor, math.sqrt(self.pooled)), GAP_LIMIT * self.gross[index]))

    def level(self, tolerance: float, random: RandomPlay) -> float:
        """The level where there is no target. It is infinite until there is a reference."""
        if (index := self.reference) is None:
            return math.inf
        slack = tolerance * self.gap(random)
        # The best of many noisy means is too high.
        luck = 0 if index == self.anchor else min(self.error[index], slack / 4)
        return float(self.mean[index] - luck - slack)

    def beats(self, random: RandomPlay) -> bool:
        """Whether the reference is clearly better than random policies."""
        if (index := self.reference) is None:
            return False
        doubt = (CLEAR + 1) * math.hypot(self.error[index], random.error) + 1e-6 * self.gross[index]
        return bool(self.mean[index] - random.mean > doubt)

    def safety(self) -> tuple[np.ndarray, ...]:
        """Keys for ``np.lexsort``, the safest first: by an upper bound on the cost, then a lower bound on CVaR."""
        tail = self._tail[0] - CLEAR * np.sqrt(self._tail[1] + self.pooled / CVaR().alpha ** 2) / self.divisor
        cost = self.cost[0] + CLEAR * np.sqrt(self.cost[1] + self.cost[1].sum() / self.divisor.sum()) / self.divisor
        return -self.mean, -tail, cost
