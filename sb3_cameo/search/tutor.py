"""When the critic learns, so that tasks that do not need it do not pay for it."""

from collections.abc import Sequence

import numpy as np

from sb3_cameo.guidance import GuidedMove
from sb3_cameo.guidance.network_critic import NetworkCritic
from sb3_cameo.search.adaptive import CLIMB
from sb3_cameo.search.chains import Chains
from sb3_cameo.search.progress import Progress
from sb3_cameo.search.trials import Purpose, Trial

# A network critic starts after this many env steps, takes one update for this many, and gets this many on trust.
CRITIC_AFTER, STEPS_PER_UPDATE, CRITIC_TRIAL = 20_000, 20, 6000
# Beside a learned model, which is often enough, it starts after this many.
CRITIC_AFTER_MODEL = 100_000
MANY_ENVS = 16


def thrift_of(width: int) -> float:
    """Many envs make steps cheap, so networks get this many times less work for each."""
    return float(max(1, width / MANY_ENVS) ** 0.5)


class Tutor:
    """Feeds the chains' critic. A table is cheap and always learns; a network learns while it may be of use."""

    def __init__(self, chains: Chains):
        self.chains = chains
        self._updates_due = 0.0

    def teach(
        self, trials: Sequence[Trial], progress: Progress, goal_met: bool | None, thrift: float, modelled: bool
    ) -> bool:
        """
        :param goal_met: Whether the target, or else the env's own threshold, is met; None if there is neither
        :param thrift: What to divide the updates by
        :param modelled: Whether a model of the env is being learned too
        :return: Whether the critic wants further episodes
        """
        critic = self.chains.critic
        if not isinstance(critic, NetworkCritic):
            if critic is not None:
                critic.observe([episode for trial in trials for episode in trial.whole_episodes])
            return critic is not None
        on_trust = critic.n_updates < CRITIC_TRIAL
        if goal_met or (goal_met is None and not on_trust and progress.settled()):
            # Moves towards students that no longer change would all end in the same few places.
            critic.ready = False
            return False
        # Tests repeat one policy, which teaches a network little.
        searches = [trial for trial in trials if trial.purpose is not Purpose.TEST]
        critic.observe([episode for trial in searches for episode in trial.whole_episodes])
        if progress.steps > (CRITIC_AFTER_MODEL if modelled else CRITIC_AFTER) * thrift:
            effort = 1 if on_trust else np.clip(4 * self.chains.mixtures[CLIMB].share_of(GuidedMove), 0.2, 1)
            self._updates_due += effort * sum(trial.steps for trial in searches) / (STEPS_PER_UPDATE * thrift)
        incumbents = [state.weights for state in self.chains.states if state is not None]
        if self._updates_due >= 32 and incumbents:
            n_updates, self._updates_due = int(self._updates_due), 0.0
            critic.train(n_updates, np.array(incumbents))
        return True
