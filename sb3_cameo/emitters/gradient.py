"""Policies that share a network, climb by policy gradient, and push each other apart (DOMiNO: Zahavy et al., 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch as th

from sb3_cameo.emitters.base import Emitter, Setup
from sb3_cameo.emitters.population import Population
from sb3_cameo.emitters.ppo import PPO, PPOSettings, Rollout
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.layouts import reshaped
from sb3_cameo.rollouts import Episode
from sb3_cameo.search.outlook import Outlook
from sb3_cameo.search.trials import Trial


@dataclass(frozen=True)
class GradientSettings:
    """
    :param net_arch: The hidden layers, unless the user has chosen them: those of SB3's PPO
    :param max_size: The most policies. There are ``n_policies``, up to this.
    :param batch: The least and the most steps in an update. Small ones start faster, and large ones end higher.
    :param batch_share: Between those, an update has this share of the steps so far
    :param noise: The first scale of the noise on a Box action, before any squashing
    :param trained_noise: That around a trained policy, relative to the spread of its outputs
    :param plain_share: The share of episodes without noise, which the archive is offered: climbing, and spreading
    :param push: The most weight that being different may have: while no policy is good enough, and once one is
    :param push_rate: How much that weight changes in an update. It is a Lagrange multiplier on the return.
    :param lag: While none is good enough, the share of the gap by which a policy may trail the best and be pushed
    """

    net_arch: tuple[int, ...] = (64, 64)
    max_size: int = 16
    batch: tuple[int, int] = (512, 4096)
    batch_share: float = 1 / 40
    noise: float = 0.6
    trained_noise: float = 0.25
    plain_share: tuple[float, float] = (0.06, 0.2)
    push: tuple[float, float] = (0.2, 0.6)
    push_rate: float = 0.03
    lag: float = 0.15
    ppo: PPOSettings = field(default_factory=PPOSettings)


@dataclass(eq=False)
class Turn(Trial):
    """An episode of one of the population's policies."""

    owner: int = 0


class GradientEmitter(Emitter):
    """
    Trains a ``Population`` by PPO, features extractor included.

    Each policy but the first also earns a reward for moving its behaviour away from the others', for as long as its
    return is enough.
    """

    name = "gradient"
    weight, foresight = 3.0, 20.0
    settings = GradientSettings()

    def __init__(self, setup: Setup):
        super().__init__(setup)
        settings, size = self.settings, int(np.clip(setup.settings.n_policies, 2, self.settings.max_size))
        actor = Actor(reshaped(setup.actor.policy, list(settings.net_arch) if setup.any_width else None))
        self.population = population = Population(actor, size, int(self.rng.integers(2**31)))
        self.ppo = PPO(population, settings.ppo, self.rng)
        population.standardise_by(setup.features.mean, setup.features.scale)
        noise = settings.noise if self.ppo.likelihood.continuous else 1.0
        if setup.trained is not None:
            # The model's own policy may hold other weights by now.
            population.start_from(Actor(setup.actor.export(setup.trained.weights)).read())
            noise = settings.trained_noise * setup.basis.gain
            self.ppo.learning_rate /= 10
        with th.no_grad():
            population.log_scale.fill_(np.log(noise))
        width = setup.features.observation_width
        #: For each policy: the weight of being different, its recent return with noise, and the mean and the mean
        #: square of its observations.
        self.push, self.returns, self.moments = np.zeros(size), np.full(size, np.nan), np.zeros((size, 2, width))
        #: What a policy gains without its noise.
        self.calm = 0.0
        self.n_steps = self._turn = self._plain_turn = 0
        self._plain_credit = 1.0
        self._rollouts: list[Rollout] = []
        self._export()

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return all(layer.linear.bias is not None for layer in setup.actor.layers)

    def _export(self) -> None:
        noise = self.population.log_scale.detach().exp().cpu().numpy()
        self._frozen = (*self.population.export(), noise)

    def doubt(self) -> None:
        self._rollouts = []

    def ask(self, n_episodes: int, outlook: Outlook) -> Sequence[Trial]:
        (actor, weights, noise), trials = self._frozen, []
        for _ in range(n_episodes):
            self._plain_credit += self.settings.plain_share[outlook.spreading_share > 0]
            if self._plain_credit >= 1:
                self._plain_credit, self._plain_turn = self._plain_credit - 1, (self._plain_turn + 1) % len(weights)
                trials.append(Turn(weights[self._plain_turn].copy(), actor=actor, owner=self._plain_turn))
            else:
                self._turn = (self._turn + 1) % len(weights)
                trials.append(Turn(weights[self._turn], actor=actor, noise=noise, owner=self._turn))
        return trials

    def tell(self, trials: Sequence[Any], outlook: Outlook) -> None:
        cost_weight = self.setup.settings.utility.cost_weight
        for trial in trials:
            episode, owner = trial.episodes[0].episode, trial.owner
            gained = episode.total_reward - cost_weight * episode.cost
            if trial.noise is None:
                self.calm += np.nan_to_num(gained - self.returns[owner] - self.calm) / 8
                continue
            # A short episode counts for less, so that the averages span about as many steps on any env.
            rate = 1.0 if np.isnan(self.returns[owner]) else np.clip(len(episode.rewards) / 1500, 0.1, 0.4)
            self.returns[owner] = (1 - rate) * np.nan_to_num(self.returns[owner]) + rate * gained
            seen = self.setup.features.observations(episode.observations[1:]).astype(np.float64)
            self.moments[owner] += rate * (np.array([seen.mean(0), np.square(seen).mean(0)]) - self.moments[owner])
            rewards = np.column_stack([episode.rewards, self._difference(owner, seen)])
            rewards[-1, 0] -= cost_weight * episode.cost
            outputs = trial.actor.outputs(trial.weights[None], episode.observations[None, :-1])[0]
            self._rollouts.append(Rollout(_own_copy(episode), owner, outputs, trial.noise, rewards, self.push[owner]))
        n_new = sum(len(rollout.rewards) for rollout in self._rollouts)
        if n_new >= np.clip(self.settings.batch_share * self.n_steps, *self.settings.batch):
            rollouts, self._rollouts, self.n_steps = self._rollouts, [], self.n_steps + n_new
            trained = self.setup.trained is not None
            if not trained:
                self.population.track(np.concatenate([rollout.episode.observations for rollout in rollouts]))
            self.ppo.update(rollouts, critic_only=trained and self.ppo.n_updates < self.settings.ppo.critic_first)
            self._export()
            self._adjust_push(outlook)

    def _difference(self, owner: int, seen: np.ndarray) -> np.ndarray:
        """How much each step moves a policy's means and spreads away from the others', the nearest most of all."""
        known = ~np.isnan(self.returns)
        means, squares = self.moments[:, 0], self.moments[:, 1]
        variances = np.maximum(squares - np.square(means), 0)
        unit = np.sqrt(variances[known].mean(0) + means[known].var(0) / 4) + 1e-3
        spreads = np.sqrt(variances) / unit
        points = np.hstack([means / unit, spreads])
        offsets = points[owner] - points[known]
        force = (offsets / (np.square(offsets).sum(1, keepdims=True) + 1e-4) ** 2).sum(0)
        on_means, on_spreads = np.split(force / (np.linalg.norm(force) + 1e-30), 2)
        # Both terms average to zero, so that ending an episode early or late gains nothing.
        deviations = ((seen - means[owner]) / unit).clip(-5, 5)
        widening = (np.square(deviations) - np.square(spreads[owner])) / (2 * np.maximum(spreads[owner], 0.5))
        return deviations @ on_means + widening @ on_spreads

    def _adjust_push(self, outlook: Outlook) -> None:
        settings, returns = self.settings, np.nan_to_num(self.returns + self.calm, nan=-np.inf)
        best, enough = returns.max(), outlook.enough
        arrived = outlook.spreading_share > 0 and best >= enough
        bar = enough if arrived else best - settings.lag * outlook.archive.gap
        changes = np.where(returns >= bar, settings.push_rate, -settings.push_rate)
        self.push = (self.push + changes).clip(0, settings.push[int(arrived)])
        self.push[0] = 0

    def metrics(self) -> dict[str, float]:
        return {"train/n_updates": self.ppo.n_updates, "train/diversity_weight": float(self.push.mean())}

    def state_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("push", "returns", "moments", "calm", "n_steps")}
        return own | {"ppo": self.ppo.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["push"]) != self.population.size:
            # n_policies has changed, and what has been learned is kept.
            self.population = Population(self.population.actor, len(state["push"]), 0)
            self.ppo = PPO(self.population, self.settings.ppo, self.rng)
        self.push, self.returns, self.moments = state["push"], state["returns"], state["moments"]
        self.calm, self.n_steps = float(state["calm"]), int(state["n_steps"])
        self.ppo.load_state_dict(state["ppo"])
        self._export()


def _own_copy(episode: Episode) -> Episode:
    """An episode shares memory with its whole batch."""
    return episode._replace(observations=episode.observations.copy(), actions=episode.actions.copy())
