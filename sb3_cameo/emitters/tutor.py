"""When the critic learns, so that tasks that do not need it do not pay for it."""

from collections.abc import Sequence

import numpy as np

from sb3_cameo.emitters.chains import Chains
from sb3_cameo.guidance import GuidedMove
from sb3_cameo.guidance.network_critic import NetworkCritic
from sb3_cameo.search.outlook import Outlook
from sb3_cameo.search.trials import Trial

# A network critic starts after this many env steps, takes one update for this many, and gets this many on trust.
CRITIC_AFTER, STEPS_PER_UPDATE, CRITIC_TRIAL = 30_000, 20, 6000


class Tutor:
    """Feeds the chains' critic. A table is cheap and always learns; a network learns while it may be of use."""

    def __init__(self, chains: Chains):
        self.chains = chains
        self._updates_due = 0.0

    def teach(self, trials: Sequence[Trial], outlook: Outlook) -> None:
        """Show it these trials, and train it if that is due."""
        progress, goal_met, thrift = outlook.progress, outlook.goal_met, outlook.thrift
        critic = self.chains.critic
        if not isinstance(critic, NetworkCritic):
            if critic is not None:
                critic.observe([episode for trial in trials for episode in trial.whole_episodes])
            return
        on_trust = critic.n_updates < CRITIC_TRIAL
        if goal_met or (goal_met is None and not on_trust and progress.settled()):
            # Moves towards students that no longer change would all end in the same few places.
            critic.ready = False
            return
        # Tests repeat one policy, which teaches a network little.
        searches = [trial for trial in trials if trial.size == 1]
        critic.observe([episode for trial in searches for episode in trial.whole_episodes])
        if progress.steps > CRITIC_AFTER * thrift:
            effort = 1 if on_trust else np.clip(4 * self.chains.mixtures[0].share_of(GuidedMove), 0.2, 1)
            self._updates_due += effort * sum(trial.steps for trial in searches) / (STEPS_PER_UPDATE * thrift)
        incumbents = [state.weights for state in self.chains.states if state is not None]
        if self._updates_due >= 32 and incumbents:
            n_updates, self._updates_due = int(self._updates_due), 0.0
            critic.train(n_updates, np.array(incumbents))
