"""Whether the task looks solved, and so how much effort goes to spreading."""

from dataclasses import dataclass

import numpy as np

from sb3_cameo.archive.standings import Standings
from sb3_cameo.search.progress import Progress
from sb3_cameo.search.settings import Settings
from sb3_cameo.search.warm_up import Baseline

# The share of chains that spread: when the level is known, when it is not, and while the env's threshold is unmet.
SPREADING_KNOWN, SPREADING, SPREADING_UNSOLVED = 0.875, 0.7, 0.25
# Half of them go on climbing until the best member is this many standard deviations of an episode above the level.
SPREADING_NARROWLY, EASY_MARGIN = 0.5, 0.8
# With this many members, spreading from them yields more than the critic does, and the generator is worth trying.
A_FEW = 3


@dataclass(frozen=True)
class Outlook:
    """
    A reading of the search as it stands.

    :param now: The archive as last judged
    :param hint: The env's ``reward_threshold``
    :param from_trained: Whether the search is around a trained policy
    """

    settings: Settings
    now: Standings | None
    baseline: Baseline
    progress: Progress
    hint: float | None
    from_trained: bool

    def shortfall(self) -> str | None:
        """Why the task looks unsolved, or None."""
        now, target = self.now, self.settings.target_return
        if now is None or now.leader is None:
            return "no policy has been verified yet"
        best = f"the best verified return, {now.best_mean:.6g},"
        if target is not None:
            return None if len(now.members) else f"{best} is not safely above target_return={target:g}"
        if not len(now.members):
            return f"{best} may be luck, since this env has rare, large losses or very noisy returns"
        if self.from_trained:
            return None
        if self.hint is not None and now.best_mean < self.hint - now.rounding:
            return f"{best} is below the env's reward_threshold of {self.hint:g}"
        if now.best_mean <= self.baseline.typical + now.rounding:
            return f"{best} is no better than that of most random policies"
        return None

    def goal_met(self) -> bool | None:
        """Whether the target, or else the env's own threshold, is met well enough. None if there is neither."""
        if self.settings.target_return is not None:
            return self.now is not None and len(self.now.members) >= A_FEW and _at_ease(self.now)
        return None if self.hint is None else self.shortfall() is None

    def spreading_share(self) -> float:
        """The share of chains that should spread from the set."""
        now = self.now
        if now is None or now.leader is None or self.settings.fixed_temperature is not None:
            return 0
        if self.settings.target_return is not None or self.from_trained:
            return 0 if not len(now.members) else SPREADING_KNOWN if _at_ease(now) else SPREADING_NARROWLY
        if not self.progress.settled() or now.best_mean <= self.baseline.typical + now.rounding:
            return 0
        return SPREADING_UNSOLVED if self.goal_met() is False else SPREADING


def _at_ease(now: Standings) -> bool:
    """Whether the leader clears the level by so much that others like it need only short tests."""
    if now.leader is None:
        return False
    noise = now.error[now.leader] * np.sqrt(now.count[now.leader])
    return bool(now.margin[now.leader] >= EASY_MARGIN * noise or now.worst[now.leader] >= now.level)
