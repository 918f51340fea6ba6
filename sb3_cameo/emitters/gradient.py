"""Policies that share a network, climb by policy gradient, and push each other apart."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch as th

from sb3_cameo.archive.selection import order_members
from sb3_cameo.emitters.base import Emitter, Setup
from sb3_cameo.emitters.diversity import DiversityReward
from sb3_cameo.emitters.lagrangian import Lagrangian
from sb3_cameo.emitters.population import Population
from sb3_cameo.emitters.ppo import PPO, PPOSettings, Rollout
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial

NUMBERS = ("calm", "n_steps", "longest", "terminates", "n_islands", "n_found", "rose_at", "record", "n_cooled")


@dataclass(frozen=True)
class GradientSettings:
    """
    :param max_size: The most policies. There are ``n_policies``, up to this.
    :param batch: The least and the most steps in an update. Small ones start faster, and large ones end higher.
    :param batch_share: Between those, an update has this share of the steps so far
    :param noise: The first scale of the noise on a Box action, before any squashing
    :param cooling: The updates after which its ceiling has halved, and the lowest ceiling. A gait that has to survive
        noise is slow.
    :param trained_noise: The noise around a trained policy, relative to the spread of its outputs
    :param plain_share: The share of episodes without noise, which the archive is offered: climbing, and spreading
    :param push: The most weight that being different may have, once some policy is good enough
    :param push_rate: How much that weight changes in an update. It is a Lagrange multiplier on the return.
    :param averaging: The policies that are offered average the weights of this share of the updates so far, and at
        most this many. That takes out their jitter, as a decaying step size would if the horizon were known.
    :param lag: While none is good enough, the share of the gap by which a policy may trail the best and be pushed
    :param horizon: The least and the most that 1 / (1 - gamma) may be
    :param horizon_share: Between those, it is this share of the longest episode, since looking further adds noise. The
        second is for an env that terminates, where a fall or a goal has to be seen coming.
    :param scatter: As in ``Population``. Policies that start apart break the task's ties in different ways.
    :param pull: How far, in an update, a policy that trails by twice the lag moves towards the best
    :param grace: The steps, and half of its climb, for which an island goes on after its return has stopped rising
    :param island_push: The most weight of being different while a later island climbs, to keep it off the known ways
    :param memory: The steps over which a policy's behaviour is averaged, since random starts make an episode's noisy
    """

    max_size: int = 16
    batch: tuple[int, int] = (512, 4096)
    batch_share: float = 1 / 40
    noise: float = 0.6
    cooling: tuple[float, float] = (250, 0.15)
    trained_noise: float = 0.4
    plain_share: tuple[float, float] = (0.06, 0.2)
    push: float = 0.85
    push_rate: float = 0.06
    averaging: tuple[float, float] = (0.05, 12)
    lag: float = 0.15
    memory: int = 2000
    horizon: tuple[float, float] = (20, 200)
    horizon_share: tuple[float, float] = (0.1, 0.25)
    scatter: float = 0.5
    pull: float = 0.05
    grace: int = 25_000
    island_push: float = 0.25
    ppo: PPOSettings = field(default_factory=PPOSettings)


@dataclass(eq=False)
class PopulationTrial(Trial):
    """An episode of one of the population's policies."""

    owner: int = 0
    island: int = 0


class GradientEmitter(Emitter):
    """
    Trains a ``Population`` by PPO, features extractor included.

    Each policy but the first also earns a reward for moving its behaviour away from the others', for as long as its
    return is enough. Once there is a set, a population that neither rises nor adds to it makes way for a new one.
    """

    name = "gradient"
    weight, foresight, costly = 3.0, 20.0, True
    settings = GradientSettings()

    def __init__(self, setup: Setup):
        super().__init__(setup)
        # With a table of states, the chains' critic plans, which is quicker.
        self.weight = 1.0 if setup.actor.tabular else self.weight
        self.n_islands, self.n_found, self.longest, self.terminates = 0, 0, 0, False
        self._known = np.zeros((0, 2 * setup.features.observation_width))
        self.lagrangian = Lagrangian(setup.settings.placed_limits)
        self._start(int(np.clip(setup.settings.n_policies, 2, self.settings.max_size)))

    def _start(self, size: int) -> None:
        """Begin a new island: a population that owes nothing to those before it."""
        setup, settings = self.setup, self.settings
        actor = setup.wide_actor()
        self.population = population = Population(
            actor, size, int(self.rng.integers(2**31)), settings.scatter * (setup.trained is None)
        )
        self.ppo = PPO(population, settings.ppo, self.rng)
        population.standardise_by(setup.features.mean, setup.features.scale)
        noise = settings.noise if self.ppo.likelihood.continuous else 1.0
        if setup.trained is not None:
            # The model's own policy may hold other weights by now.
            weights = Actor(setup.actor.export(setup.trained.weights)).read()
            noise = settings.trained_noise * setup.basis.gain
            if self.ppo.likelihood.continuous:
                noise = max(noise, settings.noise / 4)
            else:
                # Q values and logits have any unit, and scaling them changes no action.
                weights[actor.layers[-1].span] /= noise
                noise = 1.0
            population.start_from(weights)
            self.ppo.learning_rate /= 3
        with th.no_grad():
            population.log_scale.fill_(np.log(noise))
        self.diversity = DiversityReward(size, setup.features.observation_width)
        #: For each policy: the weight of being different, and its recent return with noise.
        self.push, self.returns = np.full(size, settings.island_push * bool(self.n_islands)), np.full(size, np.nan)
        #: What a policy gains without its noise.
        self.calm = 0.0
        #: The island's steps, those by which its best return last rose, and that return.
        self.n_steps, self.rose_at, self.record = 0, 0, -np.inf
        self.n_cooled = self._turn = self._plain_turn = 0
        self._plain_credit = 1.0
        self._rollouts: list[Rollout] = []
        self._average: np.ndarray | None = None
        self._export()

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        return Population.suits(setup.actor)

    def _export(self) -> None:
        noise = self.population.log_scale.detach().exp().cpu().numpy()
        self._frozen = actor, weights, _ = (*self.population.export(), noise)
        share, most = self.settings.averaging
        # The layers after an extractor suit only the extractor of their own time.
        if self._average is None or actor.embeds:
            self._average = weights
        self._average = self._average + (weights - self._average) / float(np.clip(share * self.ppo.n_updates, 1, most))

    def doubt(self) -> None:
        self._rollouts = []

    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        (actor, weights, noise), trials = self._frozen, []
        assert self._average is not None
        for _ in range(n_episodes):
            self._plain_credit += self.settings.plain_share[status.spreading_share > 0]
            if self._plain_credit >= 1:
                self._plain_credit, self._plain_turn = self._plain_credit - 1, (self._plain_turn + 1) % len(weights)
                plain = self._average[self._plain_turn].copy()
                trials.append(PopulationTrial(plain, actor=actor, owner=self._plain_turn, island=self.n_islands))
            else:
                self._turn = (self._turn + 1) % len(weights)
                trials.append(
                    PopulationTrial(
                        weights[self._turn], actor=actor, noise=noise, owner=self._turn, island=self.n_islands
                    )
                )
        return trials

    def observe(self, trials: Sequence[Trial], status: Status) -> None:
        episodes = [episode for trial in trials for episode in trial.episodes]
        self.longest = max(self.longest, *(episode.length for episode in episodes))
        self.terminates |= any(episode.ending == Ending.TERMINATED for episode in episodes)

    def tell(self, trials: Sequence[Any], status: Status) -> None:
        for trial in trials:
            if trial.island == self.n_islands:
                self._take(trial)
        n_new = sum(len(rollout.rewards) for rollout in self._rollouts)
        if n_new >= np.clip(self.settings.batch_share * self.n_steps, *self.settings.batch):
            rollouts, self._rollouts, self.n_steps = self._rollouts, [], self.n_steps + n_new
            trained = self.setup.trained is not None
            if not trained:
                self.population.track(np.concatenate([rollout.episode.observations for rollout in rollouts]))
            horizon = np.clip(self.settings.horizon_share[self.terminates] * self.longest, *self.settings.horizon)
            critic_only = trained and self.ppo.n_updates < self.settings.ppo.critic_first
            self.ppo.update(rollouts, 1 - 1 / horizon, critic_only, haste=status.work_divisor**0.5)
            self._cool(status)
            self._adjust_push(status)
            self.lagrangian.update(status.archive.limits, status.spare)
            self._export()
            self._review(status)

    def _take(self, trial: PopulationTrial) -> None:
        """Give an episode its two rewards, and add it to the batch."""
        episode, owner, lagrangian = trial.episodes[0].episode, trial.owner, self.lagrangian
        costs, rewards = lagrangian.costs(episode), np.zeros((len(episode.rewards), 2))
        lagrangian.observe(costs, trial.noise is not None)
        rewards[:, 0] = episode.rewards - costs @ lagrangian.prices
        if cost_weight := self.setup.settings.utility.cost_weight:
            rewards[:, 0] -= cost_weight * episode.step_costs
        # At these prices, about what it would return with its costs where they should be.
        gained = float(rewards[:, 0].sum() + lagrangian.aims @ lagrangian.prices)
        if trial.noise is not None:
            seen = self.setup.features.observations(episode.observations[1:]).astype(np.float64)
            self._track(owner, gained, seen)
            rewards[:, 1], noise, push = self.diversity.rewards(owner, seen, self._known), trial.noise, self.push[owner]
            if self.setup.settings.cost is not None and None not in self.setup.settings.limits:
                rewards[:, 1] = self.diversity.with_costs(owner, rewards[:, 1], episode.step_costs)
        else:
            self.calm += np.nan_to_num(gained - self.returns[owner] - self.calm) / 16
            if self.ppo.likelihood.continuous:
                return
            # Noise gets a policy out of a loop that it cannot leave without, so only such an episode shows it.
            noise, push = self._frozen[2], 0
        assert trial.actor is not None
        outputs = trial.actor.outputs(trial.weights[None], episode.observations[None, :-1])[0]
        self._rollouts.append(Rollout(_own_copy(episode), owner, outputs, noise, rewards, push))

    def _track(self, owner: int, gained: float, seen: np.ndarray) -> None:
        """Add an episode to a policy's averages, which span a few thousand steps, or a few episodes if that is more."""
        first, share = np.isnan(self.returns[owner]), min(len(seen) / self.settings.memory, 0.4)
        rate = 1.0 if first else max(share, 0.1)
        self.returns[owner] = (1 - rate) * np.nan_to_num(self.returns[owner]) + rate * gained
        rate = max(share, 1 / (1 + self.n_steps / len(self.returns) / len(seen)) * 0.4, first)
        self.diversity.track(owner, seen, rate)

    def _cool(self, status: Status) -> None:
        """Lower the ceiling on the noise, unless the reward has still to be found."""
        self.n_cooled += bool(status.now and status.now.estimates.beats(status.archive.random))
        if self.ppo.likelihood.continuous and self.setup.trained is None:
            (life, least), first = self.settings.cooling, self.settings.noise
            ceiling = max(1.25 * first / (1 + (self.n_cooled / life) ** 2), least)
            self.population.log_scale.data.clamp_(max=np.log(ceiling))

    def _review(self, status: Status) -> None:
        """Note the ways that are known, and start another island once this one has long stopped paying."""
        if (best := np.fmax.reduce(self.returns)) > self.record + self.settings.lag * status.archive.gap / 4:
            self.record, self.rose_at = best, self.n_steps
        if (now := status.now) is None or not len(now.members):
            return
        if self.setup.settings.behaviour is None and not self.setup.actor.indexed:
            rows = order_members(now, "diverse", len(self.push), guarded=False)
            self._known = now.positions.behaviours[rows] * now.positions.scale
        if self.n_found < (n_found := min(int(now.distinct.sum()), self.setup.settings.n_policies)):
            self.n_found, self.rose_at = n_found, max(self.rose_at, self.n_steps * (n_found < len(self.push)))
        if status.at_ease and self.n_steps > 1.5 * self.rose_at + self.settings.grace:
            self.n_islands += 1
            self._start(len(self.push))

    def _adjust_push(self, status: Status) -> None:
        settings, returns = self.settings, np.nan_to_num(self.returns + max(self.calm, 0), nan=-np.inf)
        best, enough = returns.max(), status.enough
        arrived = status.spreading_share > 0 and best >= enough
        bar = enough if arrived else best - settings.lag * status.archive.gap
        most = settings.push if arrived else settings.island_push * bool(self.n_islands)
        changes = np.where(returns >= bar, settings.push_rate, -settings.push_rate)
        self.push = (self.push + changes).clip(0, most)
        self.push[0] = 0
        behind = np.isfinite(returns) & (returns < min(bar, best - 2 * settings.lag * status.archive.gap))
        self.population.pull(np.flatnonzero(behind), int(returns.argmax()), settings.pull)

    def metrics(self) -> dict[str, float]:
        return {"train/n_updates": self.ppo.n_updates, "train/diversity_weight": float(self.push.mean())}

    def state_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("push", "returns", *NUMBERS)}
        parts = {"ppo": self.ppo.state_dict(), "lagrangian": self.lagrangian.state_dict()}
        return own | parts | {"diversity": vars(self.diversity)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["push"]) != self.population.size:
            self._start(len(state["push"]))
        self.push, self.returns = state["push"], state["returns"]
        vars(self.diversity).update({name: value[()] for name, value in state["diversity"].items()})
        vars(self).update({name: state[name].item() for name in NUMBERS})
        self.ppo.load_state_dict(state["ppo"])
        self.lagrangian.load_state_dict(state["lagrangian"])
        self._average = None
        self._export()


def _own_copy(episode: Episode) -> Episode:
    """An episode shares memory with its whole batch."""
    return episode._replace(observations=episode.observations.copy(), actions=episode.actions.copy())
