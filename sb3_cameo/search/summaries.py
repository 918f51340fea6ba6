"""The little that the search needs to know of an episode."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sb3_cameo.archive.behaviour import Behaviours
from sb3_cameo.archive.evidence import Evidence, outcomes_of
from sb3_cameo.rollouts import Ending, Episode, Transitions
from sb3_cameo.rollouts.episodes import paths_of


class Summary(NamedTuple):
    """
    One finished episode. The first five fields are as in ``Episode``.

    :param rise: The most that it gained from any step to its end
    :param outcome: Its row of ``Evidence.outcomes``
    :param behaviour: Its descriptor, or None during the warm-up
    :param path: A few of its steps
    :param episode: All of it
    """

    uid: int
    total_reward: float
    ending: Ending
    success: float
    cost: float
    length: int
    rise: float
    outcome: np.ndarray
    behaviour: np.ndarray | None
    path: Transitions
    episode: Episode


@dataclass(frozen=True)
class Summariser:
    """
    Summarises a batch of episodes. It can be pickled, and so run where the episodes do.

    :param behaviours: The behaviour descriptor, once the warm-up has fixed it
    """

    behaviours: Behaviours | None = None

    def __call__(self, episodes: Sequence[Episode]) -> list[Summary]:
        if not episodes:
            return []
        if self.behaviours is not None and not self.behaviours.features.n_states:
            episodes = _tamed(episodes, self.behaviours.features.limit)
        lengths = np.array([len(episode.rewards) for episode in episodes])
        rewards, ends = np.concatenate([episode.rewards for episode in episodes]), lengths.cumsum()
        totals = rewards.cumsum()
        rises = totals[ends - 1] - np.minimum.reduceat(totals - rewards, ends - lengths)
        behaviours = [None] * len(episodes) if self.behaviours is None else self.behaviours.describe(episodes)
        columns = zip(
            lengths.tolist(), rises.tolist(), outcomes_of(episodes), behaviours, paths_of(episodes), strict=True
        )
        return [
            Summary(e.uid, e.total_reward, e.ending, e.success, e.cost, *rest, e)
            for e, rest in zip(episodes, columns, strict=True)
        ]


def _tamed(episodes: Sequence[Episode], limit: float) -> list[Episode]:
    """The episodes, with any absurd observation clipped so that it cannot spoil what learns from them."""
    return [
        episode._replace(observations=episode.observations.clip(-limit, limit))
        if episode.observations.dtype.kind == "f" and np.abs(episode.observations).max() > limit
        else episode
        for episode in episodes
    ]


def first_evidence(uid: int, weights: np.ndarray, summary: Summary) -> Evidence:
    """A policy's evidence from one episode. It is copied, since a summary shares memory with its whole batch."""
    assert summary.behaviour is not None
    return Evidence(uid, weights, summary.outcome[None].copy(), summary.behaviour.copy(), summary.path.copy())
