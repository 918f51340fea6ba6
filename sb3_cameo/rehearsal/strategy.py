"""A small evolution strategy: a point that moves towards the best of its children."""

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from sb3_cameo.policies.basis import Basis
from sb3_cameo.rehearsal.simulator import Individual

N_OFFSPRING = 40
# Steps are relative to the size of the position, up to this size, beyond which weights would grow without end.
MIN_STEP, MAX_STEP, MAX_SIZE = 0.025, 0.7, 3
# Children try steps of this log-normal spread. Selection favours short ones, and averaging can bear longer.
STEP_SPREAD, STEP_GROWTH = 0.6, 1.3


class Aim(Enum):
    """What a strategy looks for."""

    SPREAD = auto()  # behaviours far from the others, while it goes on solving
    REFINE = auto()  # a higher return
    SEEK = auto()  # a higher return, away from the solvers
    ROAM = auto()  # a higher return, away from the solvers and from dead ends


@dataclass(eq=False)
class Strategy:
    """
    :param position: Where it is. From zero, its first children are independent draws.
    :param step: The children's usual distance
    :param life: Generations left
    :param usual: The return that a child should come near
    :param best: Its best position so far or, if it spreads, the last one that solved
    :param latest: The evaluation of the present position
    """

    aim: Aim
    basis: Basis
    position: np.ndarray
    step: float
    life: int
    usual: float = -np.inf
    best: Individual | None = None
    latest: Individual | None = None
    _steps: np.ndarray = field(init=False)
    _moves: np.ndarray = field(init=False)

    @property
    def record(self) -> float:
        """The worth of ``best``."""
        return -np.inf if self.best is None else self.best.worth

    def children(self, rng: np.random.Generator) -> np.ndarray:
        """The weights of new offspring, in opposite pairs."""
        steps = self.step * np.exp(STEP_SPREAD * self.position.any() * rng.standard_normal((N_OFFSPRING // 2, 1)))
        moves = (
            steps
            * np.clip(self.position.std(), 1, MAX_SIZE)
            * rng.standard_normal((N_OFFSPRING // 2, len(self.position)))
        )
        self._steps, self._moves = np.tile(steps[:, 0], 2), np.vstack([moves, -moves])
        return self.basis.to_weights(self.position + self._moves)

    def advance(self, faults: np.ndarray, costs: np.ndarray) -> None:
        """Move towards the best quarter of the last offspring: the lowest by fault and then by cost, ties left out."""
        order, n = np.lexsort((costs, faults)), N_OFFSPRING // 4
        shares = np.zeros(N_OFFSPRING)
        shares[order[:n]] = np.log((n + 0.5) / np.arange(1, n + 1))
        shares[(faults == faults[order[n]]) & (costs == costs[order[n]])] = 0
        if not shares.any():
            self.step = min(2 * self.step, 1)
        elif not self.position.any():
            # The mean of unrelated networks is like none of them.
            self.position, self.step = self._moves[order[0]], 0.3
        else:
            shares /= shares.sum()
            self.position = self.position + shares @ self._moves
            self.step = float(np.clip(STEP_GROWTH * np.exp(shares @ np.log(self._steps)), MIN_STEP, MAX_STEP))

    def retreat(self) -> None:
        """Go back to ``best``, with shorter steps."""
        assert self.best is not None
        self.position, self.latest, self.step = self.basis.to_positions(self.best.weights), self.best, self.step / 2
