"""Batches of episodes that are under way."""

from dataclasses import dataclass, field

import numpy as np

from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.generator import Probe
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.search.summaries import Summary


@dataclass(eq=False)
class Trial:
    """
    A number of episodes of one policy, fixed beforehand and judged only when all have ended.

    :param weights: The policy's weights
    :param size: The number of episodes
    :param actor: The weights' layout, if it is not that of ``Setup.actor``
    :param uid: Identifies the weights. By default the search gives them a new one.
    :param floor: A return below which an episode may be abandoned
    :param noise: As in ``Player``. The archive is offered only policies that ran to the end without noise.
    :param evidence: What is known of the policy: before the trial, and with its episodes once it has ended
    :param episodes: Those that have ended
    """

    weights: np.ndarray
    size: int = 1
    actor: Actor | None = None
    uid: int | None = None
    floor: float = -np.inf
    noise: np.ndarray | None = None
    evidence: Evidence | None = None
    episodes: list[Summary] = field(default_factory=list)

    @property
    def whole_episodes(self) -> list[Episode]:
        """Its episodes, with every step."""
        return [summary.episode for summary in self.episodes]

    @property
    def is_plain(self) -> bool:
        """Whether its episodes show the policy as a user would get it: without noise, and to their ends."""
        return self.noise is None and all(episode.ending != Ending.ABANDONED for episode in self.episodes)

    @property
    def steps(self) -> int:
        """Env steps taken."""
        return sum(episode.length for episode in self.episodes)


@dataclass(eq=False, kw_only=True)
class ProbeTrial(Trial):
    """A few episodes of one of the generator's draws."""

    probe: Probe
