"""Prices for the limited costs, whose logs follow a PI controller (Stooke et al., 2020)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_cameo.archive.evidence import COST, GROSS
from sb3_cameo.archive.limits import Limits
from sb3_cameo.rollouts import Episode


@dataclass(frozen=True)
class LagrangianSettings:
    """
    A price's unit is the range of the returns for the cost's ``Limits.units``, which is also that of its error.

    :param proportional: How much an error of one adds to the log of a price while it lasts
    :param integral: How much it adds for good, in each update. Policies take many to respond, and more would overshoot.
    :param bounds: The least, the first and the highest price
    :param room: The share of the return to spare that is spent on keeping below a limit, since margin shortens a test
    :param margin: The least and the most by which to keep below it
    :param memory: The episodes without noise over which their difference from the others is averaged, or the steps if
        those come first. A stale difference would wind the price up.
    """

    proportional: float = 1.0
    integral: float = 0.1
    bounds: tuple[float, float, float] = (0.003, 0.1, 100.0)
    room: float = 0.4
    margin: tuple[float, float] = (0.01, 0.25)
    memory: tuple[int, int] = (16, 2000)


class Lagrangian:
    """Charges each step for its costs, at prices that bring the policies without noise to just below the limits."""

    settings = LagrangianSettings()

    def __init__(self, limits: Limits):
        self._columns = limits.columns
        self.prices, self.aims, self._calm = np.zeros((3, len(limits.each)))
        self._integrals = np.full(len(limits.each), self.settings.bounds[1])
        self._usual: np.ndarray | None = None
        self._batch: list[np.ndarray] = []

    def costs(self, episode: Episode) -> np.ndarray:
        """One row for each step, and one column for each limit."""
        steps: list[Any] = [
            episode.step_costs if column == COST else episode.step_measures[:, column - GROSS - 1]
            for column in self._columns
        ]
        return np.reshape(steps, (len(steps), len(episode.rewards))).T

    def observe(self, costs: np.ndarray, noisy: bool) -> None:
        """Note the costs of an episode's steps."""
        totals, (n_episodes, n_steps) = costs.sum(0), self.settings.memory
        if noisy:
            self._batch.append(totals)
        elif self._usual is not None:
            self._calm += (totals - self._usual - self._calm) * np.clip(len(costs) / n_steps, 1 / n_episodes, 0.5)

    def update(self, limits: Limits, spare: float) -> None:
        """Set the prices, when policies may give up ``spare`` of their return."""
        if not (limits and self._batch):
            return
        settings, unit = self.settings, (limits.return_range or 1) / limits.units
        self._usual, self._batch = np.mean(self._batch, 0), []
        margins = settings.room * spare / (self._integrals * unit * limits.units)
        self.aims = limits.most - limits.units * margins.clip(*settings.margin)
        errors = ((self._usual + self._calm - self.aims) / limits.units).clip(-1, 1)
        self._integrals = (self._integrals * np.exp(settings.integral * errors)).clip(*settings.bounds[::2])
        self.prices = unit * self._integrals * np.exp(settings.proportional * errors)

    def state_dict(self) -> dict[str, np.ndarray]:
        """What to save."""
        return {"prices": self.prices, "aims": self.aims, "integrals": self._integrals, "calm": self._calm}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        """The inverse of ``state_dict``. Prices for other limits are of no use."""
        if len(state["prices"]) == len(self.prices):
            self.prices, self.aims, self._integrals, self._calm = (state[name] for name in self.state_dict())
