"""Short runs towards the actions that the table critic has not seen."""

import math
from collections.abc import Sequence

from sb3_cameo.emitters.chains import Chains
from sb3_cameo.guidance.guided import scout
from sb3_cameo.search.trials import Trial

# Scouts sent for each (state, action) pair newly met, and the most weights that one batch of them holds.
PER_DISCOVERY, MAX_WEIGHTS = 2, 2**21
# Steps of scouting allowed for each other step, before and after the goal is met.
RATIO, RATIO_AFTER_GOAL, MAX_CREDIT = 2.0, 0.1, 20_000
# Steps that a scout may take beyond the most states seen in one episode.
GRACE = 4


class Scouts:
    """
    A policy that tries a useless action loops until its episode ends, which is a dear way to fill a table.

    A scout is abandoned as soon as it must be looping. It feeds the critic, and is never a candidate.
    """

    def __init__(self, chains: Chains):
        self.chains = chains
        self._credit = 0.0

    def earn(self, trials: Sequence[Trial], goal_met: bool | None) -> None:
        """Add credit for the steps of other trials, and take off the scouts' own."""
        ratio = RATIO_AFTER_GOAL if goal_met else RATIO
        change = sum(trial.steps * (-1 if trial.patience < math.inf else ratio) for trial in trials)
        self._credit = min(self._credit + change, MAX_CREDIT)

    def send(self) -> list[Trial]:
        """The scouts to start now."""
        chains, rng = self.chains, self.chains.rng
        if (critic := chains.critic) is None or not critic.hopeful:
            return []
        n_weights, patience = chains.basis.actor.n_weights, critic.reach + GRACE
        n_scouts = min(PER_DISCOVERY * critic.discoveries, 1 + MAX_WEIGHTS // n_weights, int(self._credit / patience))
        critic.discoveries = 0
        return [
            Trial(scout(rng, position, critic, chains.basis), patience=patience)
            for position in rng.standard_normal((max(n_scouts, 0), n_weights))
        ]
