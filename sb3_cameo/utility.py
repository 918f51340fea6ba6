"""What the search maximises: the mean return, or a risk-adjusted value."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sb3_cameo.checks import check_integer, check_number

# The error of a CVaR is read from the tail itself once that holds this many episodes.
MIN_TAIL = 3


@dataclass(frozen=True, kw_only=True)
class MeanReturn:
    """
    The default utility, exp(mean return / T), and the base class of the others.

    :param n_episodes: Episodes run for each candidate. By default it follows the noise, or is 1 at a fixed temperature.
    :param reestimate: Whether the incumbent is run again at every iteration, as in the paper. The chain is then
        only approximate.
    :param cost_weight: How much return one unit of ``CAMEO(cost=...)`` takes away
    """

    n_episodes: int | None = None
    reestimate: bool = False
    cost_weight: float = 0.0

    def __post_init__(self) -> None:
        if self.n_episodes is not None:
            object.__setattr__(self, "n_episodes", check_integer("n_episodes", self.n_episodes))
        check_number("cost_weight", self.cost_weight, 0)

    def values(self, returns: np.ndarray) -> np.ndarray:
        """
        One value for each episode, whose mean is the policy's worth and whose standard error is that of the worth.

        ``target_return`` applies to this mean.
        """
        return returns

    def score(self, returns: np.ndarray, temperature: float) -> float:
        """T log utility, estimated from these episodes."""
        return float(self.values(returns).sum()) / len(returns)

    def minorant(self, earlier: np.ndarray, level: float) -> Callable[[np.ndarray], np.ndarray] | None:
        """
        A concave function of one return whose mean is at most the policy's worth, or None for the return itself.

        Verification tests that mean, which is valid whatever the arguments.

        :param earlier: Returns of the policy, from which to make the bound tight
        :param level: The worth that is to be shown
        """
        return None


@dataclass(frozen=True)
class CVaR(MeanReturn):
    """
    Judge a policy by the mean of its worst episodes.

    :param alpha: The share of episodes that count
    """

    alpha: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("alpha", self.alpha, 0, 1, above=True)

    def values(self, returns: np.ndarray) -> np.ndarray:
        if self.alpha * len(returns) >= MIN_TAIL:
            return self._shortfalls(returns)
        # So short a tail would show no error at all. The power fits the error for normal returns.
        return self.score(returns) + (returns - returns.mean()) * self.alpha**-0.3

    def score(self, returns: np.ndarray, temperature: float = 1.0) -> float:
        return float(self._shortfalls(returns).mean())

    def minorant(self, earlier: np.ndarray, level: float = -math.inf) -> Callable[[np.ndarray], np.ndarray]:
        """Rockafellar and Uryasev's terms. At the true quantile their mean is the CVaR."""
        rank = math.ceil(self.alpha * len(earlier)) - 1
        quantile = max(np.partition(earlier, rank)[rank], level)
        return lambda returns: quantile - np.maximum(quantile - returns, 0) / self.alpha

    def _shortfalls(self, returns: np.ndarray) -> np.ndarray:
        return self.minorant(returns)(returns)


@dataclass(frozen=True)
class MeanMinusSpread(MeanReturn):
    """
    Judge a policy by its mean return less a multiple of the returns' standard deviation.

    :param weight: The multiple
    """

    weight: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("weight", self.weight, 0)

    def values(self, returns: np.ndarray) -> np.ndarray:
        return self._bound(returns, returns.mean(), spread) if (spread := returns.std()) else returns

    def minorant(self, earlier: np.ndarray, level: float) -> Callable[[np.ndarray], np.ndarray] | None:
        # A larger spread than the true one gives up some of the margin, and makes a rare loss count for far less.
        centre = earlier.mean()
        spread = max(earlier.std(), (centre - level) / (self.weight or 1), 1e-30)
        return lambda returns: self._bound(returns, centre, spread)

    def _bound(self, returns: np.ndarray, centre: float, spread: float) -> np.ndarray:
        return returns - self.weight * (np.square(returns - centre) / spread + spread) / 2


@dataclass(frozen=True)
class ExpReturn(MeanReturn):
    """The paper's utility: the mean of exp(return / T). It seeks risk. The set is still verified on the mean."""

    def score(self, returns: np.ndarray, temperature: float) -> float:
        return temperature * float(np.logaddexp.reduce(returns / temperature) - math.log(len(returns)))
