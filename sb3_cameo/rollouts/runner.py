"""What all ways of running jobs have in common."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sb3_cameo.rollouts.episodes import Episode, Job

Cost = str | Callable[[dict[str, Any]], float]
# Finished episodes are handed over early once they hold this many numbers.
MAX_BACKLOG = 2**23


class Runner(ABC):
    """
    Turns jobs into episodes. Call ``submit`` whenever ``hungry``, then ``advance`` or ``step``, and ``collect``.

    :param width: The number of episodes that can be under way at once
    """

    def __init__(self, width: int):
        self.width, self.hungry = width, True
        #: Env steps taken, and the count at which to stop. A vector step may overshoot it.
        self.n_steps = self._n_counted = 0
        self.limit: float = math.inf
        #: What ``collect`` makes of a batch of episodes: one item for each, with its ``ticket``.
        self.summarise: Callable[[Sequence[Episode]], list[Any]] = list
        self._queue: deque[Job] = deque()

    @property
    def n_queued(self) -> int:
        """Jobs that have not started."""
        return len(self._queue)

    @property
    def ready(self) -> bool:
        """Whether to go on stepping."""
        return not self.hungry and self.n_steps < self.limit

    @abstractmethod
    def submit(self, jobs: Iterable[Job]) -> None:
        """Queue jobs."""

    @abstractmethod
    def step(self) -> dict[str, Any]:
        """Take one step, and return what SB3 callbacks expect to find."""

    @abstractmethod
    def collect(self) -> list[Any]:
        """Hand over the episodes finished since the last call."""

    def count(self) -> int:
        """The env steps taken since the last call."""
        n_new, self._n_counted = self.n_steps - self._n_counted, self.n_steps
        return n_new

    def advance(self) -> None:
        """Step for as long as ``ready``."""
        while self.ready:
            self._leap()

    def run(self, jobs: Sequence[Job]) -> Iterator[list[Any]]:
        """Run just these jobs to their ends, and yield their episodes as they finish."""
        self.submit(jobs)
        n_left = len(jobs)
        while n_left:
            if self.hungry:
                self.submit([])
            self._leap()
            n_left -= len(finished := self.collect())
            yield finished

    def _leap(self) -> None:
        """Take one step or more, with nobody watching."""
        self.step()


def cost_function(cost: Cost | None) -> Callable[[dict[str, Any]], float] | None:
    """The cost as a function of one env's ``info``."""
    return (lambda info: info.get(cost, 0)) if isinstance(cost, str) else cost


def check_cost(total: float) -> None:
    """Refuse a NaN or infinite sum of costs."""
    if not math.isfinite(total):
        raise ValueError("The cost signal was NaN or infinite.")


def check_finite(batch: Any, name: str) -> None:
    """Refuse an array, or a dict of arrays, that holds a NaN or infinite value."""
    if isinstance(batch, dict):
        for key, part in batch.items():
            check_finite(part, f"{name} (key {key!r})")
    # The sum of squares is one quick call, but it can overflow where every value is finite.
    elif batch.dtype.kind == "f" and not math.isfinite(np.vdot(batch, batch)) and not np.isfinite(batch).all():
        value = batch[~np.isfinite(batch)][0]
        raise ValueError(
            f"The env returned {'a NaN' if np.isnan(value) else 'an infinite'} {name}. "
            "What was learned so far is intact, and can be sampled and saved."
        )
