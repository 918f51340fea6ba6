"""What goes into a rollout and what comes out."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

# A path has at most this many steps, and fewer if their observations would hold more than this many numbers.
PATH_LENGTH, PATH_SIZE = 32, 8192
NO_MEASURES = np.zeros(0)


class Job(NamedTuple):
    """
    An episode to run. It may be abandoned once its return falls below ``floor``.

    :param weights: The policy, as the runner's ``PolicyBatch`` takes it
    """

    uid: int
    weights: Any
    floor: float = -np.inf


class Ending(IntEnum):
    """Why an episode ended: by the env (the first two), at CAMEO's cap on length, or as its job allows."""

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

    def copy(self) -> Transitions:
        """The same steps in memory of their own."""
        return Transitions(*(column.copy() for column in self))

    @staticmethod
    def join(parts: Sequence[Transitions]) -> Transitions:
        """All the rows of ``parts``, in order."""
        return Transitions(*map(np.concatenate, zip(*parts, strict=True)))


class Episode(NamedTuple):
    """
    One finished episode.

    :param uid: Its job's uid
    :param observations: One row more than there are steps. A Discrete observation is an index from zero, and any
        other is flattened. A features extractor is applied only if it has no weights.
    :param actions: The actions, as the env received them
    :param rewards: The raw rewards
    :param total_reward: Their sum
    :param ending: Why it ended
    :param success: The last ``info["is_success"]``, or NaN
    :param cost: The sum of the user's cost signal
    :param measures: One float64 for each of the run's (key, how) pairs. It is NaN if no step gave the key, unless
        it is a sum.
    :param masks: None without action masks. Otherwise a row of booleans for each step, true for the choices that were
        valid: one column for each output of the network, so the parts of a MultiDiscrete lie side by side. MultiBinary
        has two for each output, as in sb3-contrib: column ``2 * i + v`` says whether bit ``i`` could be ``v``.
    :param step_costs: The cost of each step, if there is a signal; likewise a row of ``step_measures``
    """

    uid: int
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    total_reward: float
    ending: Ending
    success: float
    cost: float
    measures: np.ndarray = NO_MEASURES
    masks: np.ndarray | None = None
    step_costs: np.ndarray = NO_MEASURES
    step_measures: np.ndarray = NO_MEASURES


def paths_of(episodes: Sequence[Episode]) -> list[Transitions]:
    """A few steps that stand for each episode: evenly spaced, and first visits only where states are discrete."""
    observations, actions, rewards = (np.concatenate(part) for part in list(zip(*episodes, strict=True))[1:4])
    counts = lengths = np.array([len(episode.rewards) for episode in episodes])
    steps, indices = np.arange(len(rewards)), np.arange(len(episodes))
    if observations.ndim == 1:
        owners = indices.repeat(lengths)
        visits = observations[steps + owners].astype(np.int64) * len(episodes) + owners
        steps = np.sort(np.unique(visits, return_index=True)[1])
        counts = np.bincount(owners[steps])
    sizes = np.minimum(counts, np.clip(PATH_SIZE // observations[0].size, 2, PATH_LENGTH))
    owners, ends = indices.repeat(sizes), sizes.cumsum()
    ranks = np.arange(ends[-1]) - (ends - sizes)[owners]
    steps = steps[(counts.cumsum() - counts)[owners] + ranks * (counts - 1)[owners] // np.maximum(sizes - 1, 1)[owners]]
    # Each episode has one more observation than it has steps.
    rows = steps + owners
    last = np.where([episode.ending == Ending.TERMINATED for episode in episodes], lengths.cumsum() - 1, -1)
    now, following, terminated = observations[rows], observations[rows + 1], steps == last[owners]
    actions, rewards = actions[steps], rewards[steps]
    spans = map(slice, (ends - sizes).tolist(), ends.tolist(), strict=True)
    return [Transitions(now[s], actions[s], rewards[s], following[s], terminated[s]) for s in spans]
