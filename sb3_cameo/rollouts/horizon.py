"""How long an episode may last."""

import math
from dataclasses import dataclass

from sb3_cameo.rollouts.episodes import Ending, Episode

PROBE_STEPS = 10_000
DEFAULT_CAP = 1_000


@dataclass
class Horizon:
    """
    Caps episodes only where the env would not end them.

    An env may keep a limit that it does not declare, so episodes first get ``PROBE_STEPS``. Once one has used them
    all, the cap is ``DEFAULT_CAP`` or twice the longest episode that ended by itself, whichever is more.

    :param fixed: The user's ``max_episode_steps``
    :param limited: Whether the env declares a limit
    """

    fixed: int | None = None
    limited: bool = False
    longest: int = 0
    settled: int = 0

    @property
    def cap(self) -> float:
        """The most steps that an episode starting now may take."""
        if self.fixed is not None:
            return self.fixed
        return math.inf if self.limited else self.settled or PROBE_STEPS

    def merge(self, other: Horizon, decisive: bool = False) -> None:
        """Learn what another process has. If both have settled on a cap, ``other``'s holds if it is ``decisive``."""
        self.longest = max(self.longest, other.longest)
        if other.settled and (decisive or not self.settled):
            self.settled = other.settled

    def apply(self, episode: Episode) -> Episode:
        """Learn from an ending, and trim an episode that began before the cap was lowered, and its steps' measures."""
        length = len(episode.rewards)
        if episode.ending == Ending.CAPPED and not self.settled and self.fixed is None:
            self.settled = min(max(DEFAULT_CAP, 2 * self.longest), PROBE_STEPS)
        if length <= self.cap:
            if episode.ending <= Ending.TRUNCATED:
                self.longest = max(self.longest, length)
            return episode
        cap = int(self.cap)
        return episode._replace(
            observations=episode.observations[: cap + 1],
            actions=episode.actions[:cap],
            rewards=episode.rewards[:cap],
            total_reward=float(episode.rewards[:cap].sum()),
            ending=Ending.CAPPED,
            cost=episode.cost * cap / length,
            measures=episode.measures[:cap],
            masks=None if episode.masks is None else episode.masks[:cap],
        )
