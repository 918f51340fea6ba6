"""Proposals."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sb3_cameo.checks import check_number
from sb3_cameo.mcmc.priors import GaussianPrior


class Proposal(NamedTuple):
    """Candidates, and for each the Hastings term: log q(position | candidate) - log q(candidate | position)."""

    candidates: np.ndarray
    log_hastings: np.ndarray | float = 0.0


class Move(ABC):
    """
    A way to propose candidates. Subclass it and pass it in ``CAMEO(moves=[...])``.

    ``steps`` lists the step sizes to choose from. A move that cannot give its Hastings term sets ``exact = False``:
    it is then judged on utility alone, without the prior, and is left out when ``temperature`` is a number.
    """

    exact: ClassVar[bool] = True
    steps: tuple[float, ...] = (1.0,)

    @abstractmethod
    def propose(self, rng: np.random.Generator, positions: np.ndarray, steps: np.ndarray, context: Any) -> Proposal:
        """
        :param rng: The only source of randomness to use
        :param positions: One row for each chain that moves. Do not change it.
        :param steps: A column of step sizes
        :param context: The rest of the search: a ``sb3_cameo.guidance.Context``
        """

    def available(self, context: Any) -> bool:
        """Whether the move can be used just now."""
        return True

    def __post_init__(self) -> None:
        if not isinstance(self.steps, list | tuple) or not self.steps:
            raise ValueError(f"{type(self).__name__} needs a list of step sizes, such as [0.1]; got {self.steps!r}")
        for step in self.steps:
            check_number(f"Each step size of {type(self).__name__}", step, 0, above=True)


@dataclass(frozen=True)
class RandomWalk(Move):
    """The paper's proposal: add Gaussian noise."""

    steps: tuple[float, ...] = (0.1,)

    def propose(self, rng: np.random.Generator, positions: np.ndarray, steps: np.ndarray, context: Any) -> Proposal:
        return Proposal(positions + steps * rng.standard_normal(positions.shape))


@dataclass(frozen=True)
class CrankNicolson(Move):
    """
    Blend the position with a fresh standard normal draw. A step of 1 forgets the position.

    The Hastings term cancels a Gaussian prior, so acceptance does not fall as the number of weights grows.

    :param steps: Step sizes, up to 1
    :param share: The chance that each coordinate takes part
    """

    steps: tuple[float, ...] = (0.03, 0.08, 0.2, 0.45, 1.0)
    share: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("Each step size of CrankNicolson", max(self.steps), 0, 1, above=True)
        check_number("share", self.share, 0, 1, above=True)

    def propose(self, rng: np.random.Generator, positions: np.ndarray, steps: np.ndarray, context: Any) -> Proposal:
        if self.share < 1:
            steps = steps * (rng.random(positions.shape) < self.share)
        candidates = np.sqrt(1 - steps**2) * positions + steps * rng.standard_normal(positions.shape)
        reference = GaussianPrior()
        return Proposal(candidates, reference.log_density(positions) - reference.log_density(candidates))


@dataclass(frozen=True)
class DifferentialEvolution(Move):
    """
    Step along the difference between two members of ``context.population``.

    It is symmetric only while the others stand still, which chains that run side by side do not.
    """

    exact: ClassVar[bool] = False
    steps: tuple[float, ...] = (0.15, 0.5)

    def propose(self, rng: np.random.Generator, positions: np.ndarray, steps: np.ndarray, context: Any) -> Proposal:
        population = context.population
        first, second = rng.integers(len(population), size=(2, len(positions)))
        jitter = 0.1 * rng.standard_normal(positions.shape)
        return Proposal(positions + steps * (population[first] - population[second] + jitter))
