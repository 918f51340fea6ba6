"""The user's cost signal."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_cameo.rollouts.infos import VectorInfos, total_of

Cost = str | Callable[[dict[str, Any]], float]


class CostSignal:
    """
    Reads the cost of a step from its info. An array counts as its sum.

    :param cost: A key of ``info``, or a function of it
    """

    def __init__(self, cost: Cost):
        self._cost = cost
        #: Whether the cost is a key that no info has held so far.
        self.missing = isinstance(cost, str)

    def __call__(self, info: dict[str, Any]) -> float:
        if not isinstance(self._cost, str):
            return total_of(self._cost(info), "The cost")
        if (value := info.get(self._cost)) is None:
            return 0.0
        self.missing = False
        return total_of(value, "The cost")

    def of_each(self, infos: Any) -> Any:
        """The cost of a vector step, in each env."""
        if isinstance(self._cost, str) and isinstance(infos, VectorInfos) and not isinstance(infos.raw, list):
            self.missing &= not infos.may_hold(self._cost)
            return np.where(infos.resting, 0, infos.column(self._cost, 0, total_of))
        return [0 if "cameo.reset" in info else self(info) for info in infos]


def check_cost(total: float) -> None:
    """Refuse a NaN or infinite sum of costs."""
    if not math.isfinite(total):
        raise ValueError("The cost signal was NaN or infinite.")


def warn_of_missing_key(cost: Cost | None) -> None:
    """A key may be given only when something goes wrong, so one that is never seen cannot be refused."""
    warnings.warn(
        f"No step's info has held the cost key {cost!r}, so the cost is unknown and mean_cost is NaN. Check its "
        f"spelling. If the env gives it only rarely, pass cost=lambda info: info.get({cost!r}, 0).",
        stacklevel=4,
    )
