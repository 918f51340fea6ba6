"""
The test of a policy, by betting (Waudby-Smith and Ramdas, 2024). Nothing here has any state.

Each nominee starts with a wealth of 1, and bets on every fresh episode that it will beat the level. One that is truly
below the level cannot gain on average, so what false nominees have won is, on average, at most what nominees have lost.
"""

import math
from dataclasses import dataclass

import numpy as np

from sb3_cameo.utility import MeanReturn

#: The share of false policies allowed, on average: in the set, in its first ten, and as its first.
ALPHA, TEN = 0.05, 10
# The most of its wealth that a nominee may lose in one episode.
MAX_STAKE = 0.9
# The most that it may expect to gain in one. No test is then so short that an unseen loss has had no chance to show.
MAX_GROWTH = 0.1
#: What a flawless episode gains at least, where ``Verifier.lenient``, and at most until the run has seen a loss.
FLAWLESS_GROWTH = 0.005


@dataclass(frozen=True)
class Verifier:
    """
    :param level: The worth that a policy must have
    :param floor: The worst return of any episode in the run; likewise ``ceiling``
    :param deterministic: Whether every policy that was run again has repeated its return
    :param utility: What a policy's worth is
    """

    level: float
    floor: float
    ceiling: float
    deterministic: bool
    utility: MeanReturn

    @property
    def lenient(self) -> bool:
        """Whether flawless episodes count though they have no margin: nothing has varied, or no margin can be had."""
        return self.deterministic or math.isclose(self.level, self.ceiling, rel_tol=1e-6)

    def evidence(self, returns: np.ndarray, n_pilot: int) -> float:
        """
        The log of a nominee's wealth.

        :param returns: Its episodes in order
        :param n_pilot: How many came before its test began. They only size the bets.
        """
        total, start = 0.0, max(n_pilot, 1)
        if math.isinf(self.level):
            return total
        while start < len(returns):
            # A risk measure's bound is fitted again whenever the episodes have doubled.
            bound = self.utility.minorant(returns[:start], self.level)
            end = len(returns) if bound is None else min(2 * start, len(returns))
            gains = (returns[:end] if bound is None else bound(returns[:end])) - self.level
            seen = np.arange(start, end)
            means, squares = gains.cumsum()[seen - 1] / seen, np.square(gains).cumsum()[seen - 1] / seen
            total += float(np.log1p(self._bets(means, squares, self.span(returns[:start])) * gains[start:]).sum())
            start = end
        if self.lenient and len(returns) and returns.min() >= self.level:
            return max(total, (len(returns) - n_pilot) * math.log1p(FLAWLESS_GROWTH))
        return total

    def span(self, earlier: np.ndarray) -> float:
        """The most by which an episode can fall short of the level, for a policy with these returns so far."""
        if math.isinf(self.level):
            return math.inf
        bound = self.utility.minorant(earlier, self.level)
        return self.level - (self.floor if bound is None else float(bound(np.array([self.floor, self.ceiling])).min()))

    def growth(self, margins: np.ndarray, variances: np.ndarray, spans: np.ndarray, worst: np.ndarray) -> np.ndarray:
        """About how much evidence one more episode gives each of these policies."""
        squares = variances + np.square(margins)
        bets = self._bets(margins, squares, spans)
        growth = bets * margins - np.square(bets) * squares / 2
        return np.maximum(growth, FLAWLESS_GROWTH * (worst >= self.level)) if self.lenient else growth

    def _bets(self, means: np.ndarray, squares: np.ndarray, span: np.ndarray | float) -> np.ndarray:
        """Kelly's bet for each unit of return, to second order, within the limits."""
        # Until some episode has fallen below the level, the floor says nothing of what can be lost.
        means, growth = np.maximum(means, 0), MAX_GROWTH if self.floor < self.level else FLAWLESS_GROWTH
        with np.errstate(divide="ignore", over="ignore"):
            most = np.minimum(MAX_STAKE / np.maximum(span, 0.0), growth / means)
        return np.minimum(means / np.maximum(squares, 1e-300), most)


def loss(evidence: float) -> float:
    """How much of its starting wealth a nominee has lost."""
    return -math.expm1(min(evidence, 0))


def bar(losses: float, n: np.ndarray | int) -> np.ndarray:
    """The evidence that each of ``n`` policies needs, once all nominees together have lost ``losses``."""
    return np.log1p((1 + losses) / (ALPHA * np.asarray(n)))


def passing(evidence: np.ndarray, losses: float) -> np.ndarray:
    """Which nominees pass: as many as all meet the bar for their number, if one and ten of them meet theirs."""
    ranked = -np.sort(-evidence)
    met = ranked >= bar(losses, np.arange(1, len(ranked) + 1))
    for place in (1, TEN):
        if not met[place - 1 : place].all():
            met[place - 1 :] = False
    return evidence >= ranked[met].min(initial=np.inf)
