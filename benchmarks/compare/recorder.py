"""Follows the set of one run as it grows, with the clocks stopped while it is scored."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.type_aliases import PolicyPredictor

from benchmarks.scoring import Verdict, judge, tally
from benchmarks.tasks import Task

# The set is scored at these shares of the budget, in thousandths.
MARKS = (10, 20, 30, 50, 70, 100, 150, 200, 300, 400, 500, 600, 700, 800, 900, 1000)
# Until a policy solves, it is also scored whenever the steps have grown by this share, and by this many for each env.
FINE_SHARE, FINE_STEPS = 0.02, 25


class BudgetSpent(Exception):
    """Ends a run wherever it is."""


def _clocks() -> np.ndarray:
    return np.array([time.process_time(), time.perf_counter()])


class Recorder:
    """
    A method calls ``start`` once and then ``advance`` as it takes steps, until that raises ``BudgetSpent``.

    :param task: The task
    :param budget: Env steps
    :param width: Number of envs
    """

    def __init__(self, task: Task, budget: int, width: int = 8):
        self.task, self.width = task, width
        #: The scores at each mark, and at the first sight of a solving policy.
        self.curve: list[dict[str, Any]] = []
        self.first: dict[str, Any] | None = None
        #: ``advance`` does nothing before this many steps.
        self.next_look = 0
        self._marks = sorted({max(budget * mark // 1000, 1) for mark in MARKS})
        self._verdicts: dict[bytes, Verdict] = {}

    def start(self, verdicts: Callable[[], Sequence[Verdict]]) -> None:
        """
        Start the clocks.

        :param verdicts: Gives the verdicts on the set that the method would return now
        """
        self._current, self._origin = verdicts, _clocks()
        self._plan(0)

    @contextmanager
    def paused(self) -> Iterator[list[float]]:
        """Stop the clocks, and give their CPU and wall seconds."""
        stopped = _clocks()
        yield (stopped - self._origin).tolist()
        self._origin += _clocks() - stopped

    def judge(self, policy: PolicyPredictor, weights: bytes) -> Verdict:
        """Score a policy, unless one with these weights has been scored."""
        if weights not in self._verdicts:
            self._verdicts[weights] = judge(policy, self.task)
        return self._verdicts[weights]

    def advance(self, steps: int, changed: bool = False) -> None:
        """
        Score the set if that is due.

        :param steps: Env steps taken so far
        :param changed: Whether the set has just grown, so that a first solving policy is timed exactly
        """
        if steps < self.next_look and not (changed and self.first is None):
            return
        with self.paused() as (cpu_seconds, wall_seconds):
            result = tally(self._current(), self.task)
        point = {"steps": steps, "cpu_seconds": cpu_seconds, "wall_seconds": wall_seconds}
        point |= {name: getattr(result, name) for name in ("returned", "solving", "distinct", "precision", "ways")}
        if self.first is None and result.solving:
            self.first = point
        while steps >= self._marks[0]:
            self.curve.append(point | {"mark": self._marks.pop(0)})
            if not self._marks:
                raise BudgetSpent
        self._plan(steps)

    def _plan(self, steps: int) -> None:
        soon = steps + max(int(FINE_SHARE * steps), FINE_STEPS * self.width)
        self.next_look = self._marks[0] if self.first else min(soon, self._marks[0])
