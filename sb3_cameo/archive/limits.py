"""Limits on the mean cost of an episode: their test, and the penalty by which the search keeps to them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sb3_cameo.archive.evidence import COST, GROSS
from sb3_cameo.archive.verifier import Verifier
from sb3_cameo.utility import MeanReturn

# A limit at or near the lowest cost has this share of the costs' range as its unit.
LEAST_UNIT = 0.05
# Exceeding a limit by its unit costs this many times the range of the returns. On a concave front, 1 is enough.
STEEPNESS = 2.0


class Limit(NamedTuple):
    """
    :param key: That of a measure, or None for the main cost
    :param column: Its column of ``Evidence.outcomes``
    :param most: The highest mean allowed
    """

    key: str | None
    column: int
    most: float


@dataclass(frozen=True)
class Limits:
    """
    The user's limits, with what the run has seen. Arrays of costs have one element for each limit in their last axis.

    :param ranges: The lowest and the highest of each cost
    :param return_range: The distance from the lowest return to the highest
    :param deterministic: As in ``Verifier``
    """

    each: tuple[Limit, ...] = ()
    ranges: tuple[tuple[float, ...], ...] = ()
    return_range: float = 0.0
    deterministic: bool = False

    def __bool__(self) -> bool:
        return bool(self.each)

    @cached_property
    def columns(self) -> list[int]:
        """Where the costs are in ``Evidence.outcomes``."""
        return [limit.column for limit in self.each]

    @cached_property
    def most(self) -> np.ndarray:
        """The limits, with room for the rounding of a sum."""
        most = np.array([limit.most for limit in self.each])
        return most + 1e-9 * np.abs(most)

    @property
    def lowest(self) -> np.ndarray:
        """The lowest of each cost, with as much room."""
        lowest = np.array([low for low, _ in self.ranges])
        return lowest + 2e-9 * np.abs(lowest)

    @cached_property
    def units(self) -> np.ndarray:
        """How much each cost may exceed its lowest."""
        low, high = np.reshape(self.ranges, (-1, 2)).T
        units = np.maximum(self.most - low, LEAST_UNIT * (high - low))
        return np.where(units > 0, units, 1)

    def after(self, ranges: np.ndarray, deterministic: bool) -> Limits:
        """The same limits in a run that has these ``Experience.ranges``."""
        if not self:
            return self
        rows = [1 + max(column - GROSS, 0) for column in self.columns]
        seen = tuple(map(tuple, ranges[rows].tolist()))
        return replace(self, ranges=seen, return_range=float(np.ptp(ranges[0])), deterministic=deterministic)

    def excess(self, costs: np.ndarray) -> np.ndarray:
        """By how many units these mean costs break the limits, in all."""
        return (np.maximum(costs - self.most, 0) / self.units).sum(-1)

    def penalty(self, costs: np.ndarray) -> np.ndarray:
        """An exact penalty, in units of return: breaking a limit gains less than this."""
        return STEEPNESS * (self.return_range or 1) * self.excess(costs)

    def penalty_of(self, outcomes: np.ndarray) -> float:
        """The penalty of a policy with these rows of ``Evidence.outcomes``."""
        return float(self.penalty(outcomes[:, self.columns].mean(0))) if self else 0.0

    @cached_property
    def verifiers(self) -> tuple[Verifier, ...]:
        """The test of a return, turned over."""
        pairs = zip(self.most.tolist(), self.ranges, strict=True)
        return tuple(Verifier(-most, -high, -low, self.deterministic, MeanReturn()) for most, (low, high) in pairs)

    def evidence(self, outcomes: np.ndarray, n_pilot: int) -> float:
        """The least log wealth of the tests. It is at most that on a limit which is broken, so it cannot grow."""
        pairs = zip(self.verifiers, self.columns, strict=True)
        return min((test.evidence(-outcomes[:, column], n_pilot) for test, column in pairs), default=math.inf)

    def growth(self, costs: np.ndarray, variances: np.ndarray, highest: np.ndarray) -> np.ndarray:
        """About how much one more episode adds to that, for policies with these mean and highest costs."""
        columns = zip(self.verifiers, costs.T, variances.T, highest.T, strict=True)
        rates = [
            test.growth(-mean - test.level, variance, np.array(test.level - test.floor), -worst)
            for test, mean, variance, worst in columns
        ]
        return np.min(rates, 0)

    def describe(self, costs: np.ndarray) -> str:
        """Mean costs beside their limits."""
        pairs = zip(self.each, costs.tolist(), strict=True)
        return " and ".join(
            f"a mean {'cost' if key is None else repr(key)} of {cost:.6g} against a limit of {most:g}"
            for (key, _, most), cost in pairs
        )


def limits_on(limits: dict[str | None, float], measured_keys: list[str]) -> Limits:
    """Place limits on the main cost and on measures, which have these keys in order."""
    columns = {None: COST} | {key: GROSS + 1 + index for index, key in enumerate(measured_keys)}
    return Limits(tuple(Limit(key, columns[key], most) for key, most in limits.items()))
