"""Batches of episodes that are under way."""

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.rollouts import Episode
from sb3_cameo.search.summaries import Summary


class Purpose(Enum):
    """Why a policy is being run."""

    WARM_UP = auto()
    START = auto()  # a chain's first state, or one whose score is out of date
    REFRESH = auto()  # more episodes for an incumbent
    CANDIDATE = auto()
    TEST = auto()  # fresh episodes for the archive
    PROBE = auto()  # a draw of the generator
    HUNCH = auto()  # a policy that is climbing on the learned model
    SCOUT = auto()  # a short run towards actions that the table critic has not seen


@dataclass(eq=False)
class Trial:
    """
    A number of episodes of one policy, fixed beforehand and judged only when all have ended.

    :param ticket: Identifies the weights
    :param threshold: The gain in log utility that a candidate needs
    :param evidence: What is known of the policy: before the trial, and with its episodes once it has ended
    :param source: The mixture and the arm that proposed a candidate
    :param jump: A candidate's distance from the position that it was proposed from
    :param screened: The log ratio with which a candidate passed the bootstrap's screen
    :param random: Whether the policy is a random one, whose return belongs in the baseline
    """

    purpose: Purpose
    ticket: int
    weights: np.ndarray
    size: int = 1
    floor: float = -np.inf
    patience: float = np.inf
    chain: int = -1
    threshold: float = -np.inf
    evidence: Evidence | None = None
    source: tuple[int, int] = (0, 0)
    log_ratio: float = 0.0
    jump: float = 0.0
    screened: float = 0.0
    random: bool = False
    episodes: list[Summary] = field(default_factory=list)

    @property
    def whole_episodes(self) -> list[Episode]:
        """Those of its episodes of which every step was kept."""
        return [summary.episode for summary in self.episodes if summary.episode is not None]

    @property
    def steps(self) -> int:
        """Env steps taken."""
        return sum(episode.length for episode in self.episodes)
