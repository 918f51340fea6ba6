"""Priors over positions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np


class Prior(ABC):
    """A density over positions, up to a constant."""

    @abstractmethod
    def log_density(self, positions: np.ndarray) -> np.ndarray:
        """The log density of each row."""

    def initial(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        """Where chains start."""
        return rng.standard_normal(shape)


@dataclass(frozen=True)
class GaussianPrior(Prior):
    """Independent standard normals: the default."""

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        return -0.5 * np.square(positions).sum(-1)


@dataclass(frozen=True)
class UniformPrior(Prior):
    """The improper flat prior of the paper's Algorithm 1."""

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        return np.zeros(positions.shape[:-1])


@dataclass(frozen=True)
class BoundingPrior(Prior):
    """Our reconstruction of Algorithm 2's prior: flat on [-1, 1], less the mean of (x² - 1)² over those outside."""

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        excess = np.maximum(np.square(positions) - 1, 0)
        return -np.square(excess).sum(-1) / np.maximum(np.count_nonzero(excess, axis=-1), 1)

    def initial(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return rng.uniform(-1, 1, shape)
