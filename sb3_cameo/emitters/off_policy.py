"""Small policies that climb a Q network, which learns from everyone's episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from sb3_cameo.emitters.base import Emitter, Setup
from sb3_cameo.guidance.network_critic import NetworkCritic
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial


@dataclass(frozen=True)
class OffPolicySettings:
    """
    :param max_inputs: Beyond this many, its updates cost more than the env's steps
    :param learning_starts: The env steps before it learns, so that an easy task never pays for it
    :param steps_per_update: The env steps for each update. Both numbers grow by ``Status.work_divisor``.
    :param trial: The updates that it gets on trust
    :param idle: After those, the share of its updates that it keeps while another emitter's policy is the best
    :param updates_per_episode: Its policies change slowly, so it runs one for this many updates
    :param jitter: The noise on a policy's position, which lets the critic see what lies beside its path
    """

    max_inputs: int = 1024
    learning_starts: int = 30_000
    steps_per_update: int = 20
    trial: int = 6000
    idle: float = 0.1
    updates_per_episode: int = 32
    jitter: float = 0.03


class OffPolicyEmitter(Emitter):
    """Double Q-learning or DDPG. It needs few steps of its own, and rests once the task is solved."""

    name = "off_policy"
    weight, foresight = 0.5, 5.0
    settings = OffPolicySettings()

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.critic = NetworkCritic(setup.basis, setup.features, self.rng)
        self._updates_due, self._offered_at = 0.0, 0

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        actor, features = setup.actor, setup.features
        squashed_box = isinstance(features.action_space, spaces.Box) and actor.squash
        plain = not (actor.tabular or actor.has_trunk or setup.settings.limits)
        return plain and actor.n_inputs <= cls.settings.max_inputs and bool(squashed_box or features.n_actions)

    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        critic, settings = self.critic, self.settings
        n = min(n_episodes, (critic.n_updates - self._offered_at) // settings.updates_per_episode)
        if not (critic.ready and n):
            return []
        self._offered_at, basis = critic.n_updates, self.setup.basis
        positions = self.rng.choice(basis.to_positions(critic.policies()), n)
        return [Trial(row) for row in basis.to_weights(self.rng.normal(positions, settings.jitter))]

    def observe(self, trials: Sequence[Trial], status: Status) -> None:
        critic, settings, now = self.critic, self.settings, status.now
        on_trust = critic.n_updates < settings.trial
        if status.goal_met or (status.goal_met is None and not on_trust and status.progress.settled()):
            return
        # Tests repeat one policy, which teaches a network little. Its targets take no account of masks.
        episodes = [trial.whole_episodes[0] for trial in trials if trial.size == 1]
        critic.observe(episodes := [episode for episode in episodes if episode.masks is None])
        if status.progress.steps < settings.learning_starts * status.work_divisor:
            return
        effort = 1 if on_trust or now is None or now.candidates[now.best].source == self.name else settings.idle
        n_steps = sum(len(episode.rewards) for episode in episodes)
        self._updates_due += effort * n_steps / (settings.steps_per_update * status.work_divisor)
        if self._updates_due >= settings.updates_per_episode:
            critic.train(int(self._updates_due), [each.weights for each in status.leaders(self.setup.actor)])
            self._updates_due = 0.0

    def state_dict(self) -> dict[str, Any]:
        return self.critic.get_state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.critic.set_state(state)
