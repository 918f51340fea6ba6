"""What goes into a rollout and what comes out."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

PATH_LENGTH = 32


class Job(NamedTuple):
    """One episode to run. It may be abandoned once its return so far falls below ``floor``."""

    ticket: int
    weights: np.ndarray
    floor: float = -np.inf


class Ending(IntEnum):
    """Why an episode ended: by the env (the first two), at CAMEO's cap on length, or below its job's floor."""

    TERMINATED = 0
    TRUNCATED = 1
    CAPPED = 2
    ABANDONED = 3


class Transitions(NamedTuple):
    """Steps of one or more episodes, one row each. Observations are as in ``Episode``."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray

    @staticmethod
    def join(parts: Sequence["Transitions"]) -> "Transitions":
        """All the rows of ``parts``, in order."""
        return Transitions(*map(np.concatenate, zip(*parts, strict=True)))


class Episode(NamedTuple):
    """
    One finished episode.

    :param ticket: Its job's ticket
    :param observations: One row more than there are steps. A Discrete observation is an index from zero; any other
        is the output of the policy's features extractor, which for a Box is the flattened observation.
    :param actions: The actions, as the env received them
    :param rewards: The raw rewards
    :param total_reward: Their sum
    :param ending: Why it ended
    :param success: The last ``info["is_success"]``, or NaN
    :param cost: The sum of the user's cost signal
    """

    ticket: int
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    total_reward: float
    ending: Ending
    success: float
    cost: float

    def transitions(self, steps: np.ndarray) -> Transitions:
        """A copy of the given steps."""
        terminated = steps == (len(self.rewards) - 1 if self.ending == Ending.TERMINATED else -1)
        observations = self.observations
        return Transitions(
            observations[steps], self.actions[steps], self.rewards[steps], observations[steps + 1], terminated
        )

    def path(self) -> Transitions:
        """A few steps that stand for the episode: evenly spaced, and first visits only where states are discrete."""
        if self.observations.ndim == 1:
            states = self.observations[:-1].tolist()
            first_visits = dict(zip(reversed(states), range(len(states) - 1, -1, -1), strict=True))
            steps = np.array(sorted(first_visits.values()))
        else:
            steps = np.arange(len(self.rewards))
        if len(steps) > PATH_LENGTH:
            steps = steps[np.arange(PATH_LENGTH) * (len(steps) - 1) // (PATH_LENGTH - 1)]
        return self.transitions(steps)
