"""What the search maximises: the mean return, or a risk-adjusted value."""

import math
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

        Verification and ``target_return`` apply to this mean.
        """
        return returns

    def score(self, returns: np.ndarray, temperature: float) -> float:
        """T log utility, estimated from these episodes."""
        return float(self.values(returns).sum()) / len(returns)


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

    def _shortfalls(self, returns: np.ndarray) -> np.ndarray:
        """Rockafellar and Uryasev's terms, whose mean is the CVaR."""
        rank = math.ceil(self.alpha * len(returns)) - 1
        quantile = np.partition(returns, rank)[rank]
        return quantile - np.maximum(quantile - returns, 0) / self.alpha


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
        spread = returns.std()
        if spread == 0:
            return returns
        return returns - self.weight * (np.square(returns - returns.mean()) / spread + spread) / 2


@dataclass(frozen=True)
class ExpReturn(MeanReturn):
    """The paper's utility: the mean of exp(return / T). It seeks risk. The set is still verified on the mean."""

    def score(self, returns: np.ndarray, temperature: float) -> float:
        return temperature * float(np.logaddexp.reduce(returns / temperature) - math.log(len(returns)))
