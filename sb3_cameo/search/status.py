"""How the search stands, as emitters and the scheduler see it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sb3_cameo.archive.archive import Archive
from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.verdicts import Verdicts
from sb3_cameo.policies.actor import Actor
from sb3_cameo.search.progress import Progress

# The share of effort that spreads: when the level is known, when it is not, and while the env's threshold is unmet.
SPREADING_KNOWN, SPREADING, SPREADING_UNSOLVED = 0.875, 0.7, 0.25
# Half of it goes on climbing until the leader is this many standard deviations of an episode above the level.
SPREADING_NARROWLY, EASY_MARGIN = 0.5, 0.8
MANY_ENVS = 16


@dataclass(frozen=True)
class Status:
    """
    A reading of the search. It is for looking at: only the search itself changes the archive.

    :param random_returns: Those of random policies
    :param threshold: The env's ``reward_threshold``
    :param width: The number of episodes that run at once
    """

    archive: Archive
    progress: Progress
    random_returns: np.ndarray
    threshold: float | None
    width: int

    @property
    def now(self) -> Verdicts | None:
        """The archive as last judged."""
        return self.archive.verdicts

    def holds(self, uid: int | None) -> bool:
        """Whether the archive has kept this policy."""
        return uid in self.archive.candidates

    def leaders(self, actor: Actor) -> list[Evidence]:
        """The best policy of each source, where that has this layout."""
        if (now := self.now) is None:
            return []
        leaders = [now.candidates[row] for row in now.estimates.leaders.values() if row is not None]
        return [leader.evidence for leader in leaders if leader.actor is actor]

    @property
    def work_divisor(self) -> float:
        """Many envs make steps cheap, so models get this many times less work for each, and the same for a batch."""
        return max(1, self.width / MANY_ENVS)

    @cached_property
    def enough(self) -> float:
        """The worth beyond which more gains little: halfway from the level to the best, for margin shortens tests."""
        if (now := self.now) is None:
            return np.inf
        return now.level if now.verifier.deterministic else max(now.level, (now.level + now.estimates.best_mean) / 2)

    @property
    def spare(self) -> float:
        """The return that the best policy could give up and still be near-optimal."""
        now, least = self.now, self.archive.tolerance * self.archive.gap
        return least if now is None or now.estimates.leader is None else max(now.margin[now.estimates.leader], least)

    @cached_property
    def at_ease(self) -> bool:
        """Whether the leader clears the level by so much that climbing on would gain little."""
        if (now := self.now) is None or (leader := now.estimates.leader) is None:
            return False
        noise = np.sqrt(now.estimates.variance[leader])
        return bool(now.margin[leader] >= EASY_MARGIN * noise or now.estimates.worst[leader] >= now.level)

    @cached_property
    def goal_met(self) -> bool | None:
        """Whether the target, or else the env's own threshold, is met well enough. None if there is neither."""
        if self.archive.target is not None:
            return self.at_ease
        if self.threshold is None:
            return None
        return self.now is not None and self.now.estimates.best_mean >= self.threshold - 1e-6 * abs(self.threshold)

    @cached_property
    def spreading_share(self) -> float:
        """The share of effort that should look for other behaviours, and not for a higher return."""
        if (now := self.now) is None or not now.open or now.estimates.best_mean < now.level:
            return 0
        if self.archive.target is not None or now.estimates.reference == now.estimates.anchor:
            return SPREADING_KNOWN if self.at_ease else SPREADING_NARROWLY
        return 0 if not self.progress.settled() else SPREADING_UNSOLVED if self.goal_met is False else SPREADING
