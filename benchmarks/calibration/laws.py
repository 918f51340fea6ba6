"""Distributions of a return, whose mean, spread and worth are known exactly."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from sb3_cameo.utility import CVaR, MeanMinusSpread, MeanReturn

NORMAL = NormalDist()


@dataclass(frozen=True)
class Law:
    """
    A return of ``base``, plus noise of mean zero, less a ``loss`` that has a ``chance``.

    :param noise: The noise's standard deviation
    :param skew: If not 0, the noise is a lognormal with this sigma, turned downwards. Otherwise it is Gaussian.
    """

    base: float
    noise: float = 0.0
    chance: float = 0.0
    loss: float = 0.0
    skew: float = 0.0

    @property
    def mean(self) -> float:
        """The mean return."""
        return self.base - self.chance * self.loss

    @property
    def std(self) -> float:
        """The standard deviation of a return."""
        return math.sqrt(self.noise**2 + self.chance * (1 - self.chance) * self.loss**2)

    def draw(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The returns of ``n`` episodes, and which of them had the loss."""
        noise, lost = rng.standard_normal(n), rng.random(n) < self.chance
        if self.skew:
            noise = -np.expm1(self.skew * noise - self.skew**2 / 2) / math.sqrt(math.expm1(self.skew**2))
        return self.base + self.noise * noise - self.loss * lost, lost

    def worth(self, utility: MeanReturn) -> float:
        """What ``target_return`` applies to."""
        if isinstance(utility, CVaR):
            return self._cvar(utility.alpha)
        return self.mean - (utility.weight * self.std if isinstance(utility, MeanMinusSpread) else 0)

    def _cvar(self, alpha: float) -> float:
        if self.skew or not self.noise:
            raise ValueError("The CVaR is known only with Gaussian noise")
        parts = ((1 - self.chance, self.base), (self.chance, self.base - self.loss))
        low, high = self.base - self.loss - 9 * self.noise, self.base + 9 * self.noise
        for _ in range(50):
            quantile = (low + high) / 2
            scores = [(share, (quantile - centre) / self.noise) for share, centre in parts]
            below = sum(share * NORMAL.cdf(z) for share, z in scores)
            low, high = (quantile, high) if below < alpha else (low, quantile)
        return quantile - self.noise * sum(share * (z * NORMAL.cdf(z) + NORMAL.pdf(z)) for share, z in scores) / alpha
