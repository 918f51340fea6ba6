"""Keys of ``info`` that the user names, each reduced to one number for an episode."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sb3_cameo.rollouts.episodes import Episode
from sb3_cameo.rollouts.signals import Signal

#: Pairs of a key of ``info`` and the name of one of ``REDUCTIONS``.
Measured = Sequence[tuple[str, str]]


def _mean(steps: np.ndarray, starts: np.ndarray) -> np.ndarray:
    given = ~np.isnan(steps)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.where(given, steps, 0), starts) / np.add.reduceat(given, starts)


def _last(steps: np.ndarray, starts: np.ndarray) -> np.ndarray:
    rows = np.maximum.reduceat(np.where(np.isnan(steps), -1, np.arange(len(steps))), starts)
    return np.where(rows < 0, math.nan, steps[rows])


#: From the steps of several episodes, and the index at which each starts, to a number for each.
REDUCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "sum": np.add.reduceat,
    "mean": _mean,
    "last": _last,
    "max": np.fmax.reduceat,
}


class Measures:
    """A step that lacks a key counts as 0 in a sum. In the others it is left out, as is one whose value is NaN."""

    def __init__(self, measured: Measured):
        for key, how in measured:
            if not isinstance(key, str) or not isinstance(how, str) or how not in REDUCTIONS:
                raise ValueError(f"A measure is a key of info and one of {list(REDUCTIONS)}; got {(key, how)!r}")
        self._measured = measured
        self.signals = [Signal(key, f"info[{key!r}]", 0.0 if how == "sum" else math.nan) for key, how in measured]

    def __call__(self, info: dict[str, Any]) -> list[float]:
        """The values of one step."""
        return [signal(info) for signal in self.signals]

    def of_each(self, infos: Any) -> np.ndarray:
        """The values of a vector step, one row for each env."""
        return np.array([signal.of_each(infos) for signal in self.signals]).T

    def reduce(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Turn episodes whose ``measures`` still have a row for each step into finished ones."""
        lengths = np.array([len(episode.measures) for episode in episodes])
        steps, starts = np.concatenate([episode.measures for episode in episodes]), lengths.cumsum() - lengths
        columns = []
        for (key, how), values in zip(self._measured, steps.T, strict=True):
            if np.isinf(values).any() or (how == "sum" and np.isnan(values).any()):
                raise ValueError(f"info[{key!r}] was NaN or infinite.")
            columns.append(REDUCTIONS[how](values, starts))
        rows = zip(episodes, np.column_stack(columns), strict=True)
        return [episode._replace(measures=row, step_measures=episode.measures) for episode, row in rows]
