"""Proximal policy optimisation of a population, on whole episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_cameo.emitters.likelihood import Likelihood
from sb3_cameo.emitters.population import Population
from sb3_cameo.rollouts import Ending, Episode


@dataclass(frozen=True)
class PPOSettings:
    """
    SB3's names and, where no reason is given, its values.

    :param n_epochs: With ``n_minibatches``, few and large, since a torch call costs more than its arithmetic
    :param learning_rate: The largest. The horizon is unknown, so the step size follows ``target_kl`` in its place.
    :param extractor_rate: The largest for a features extractor, whose rectifiers die while the critic alone moves it
    :param ent_coef: For a choice, where it keeps a sparse reward findable, and for a Box, whose noise would otherwise
        fade before a gait is found
    :param saturation: The outputs beyond which squashing hides the noise, and the weight of a penalty on them
    :param refresh: Epochs between estimates of the advantages, which improve with the critic
    :param critic_first: Updates of the critic alone, before a trained policy is changed
    """

    gae_lambda: float = 0.9
    clip_range: float = 0.2
    n_epochs: int = 8
    n_minibatches: int = 8
    min_minibatch: int = 128
    learning_rate: float = 3e-3
    extractor_rate: float = 7e-4
    target_kl: float = 0.04
    max_grad_norm: float = 1.0
    ent_coef: tuple[float, float] = (0.005, 0.02)
    saturation: tuple[float, float] = (2.0, 0.1)
    refresh: int = 2
    critic_first: int = 4


class Rollout(NamedTuple):
    """
    An episode to learn from.

    :param owner: The policy that played it
    :param outputs: Its outputs then, before the noise was added
    :param noise: The scale of that noise
    :param rewards: For each step, the task's reward and the reward for being different
    :param push: The share of the second in the policy's objective
    """

    episode: Episode
    owner: int
    outputs: np.ndarray
    noise: np.ndarray
    rewards: np.ndarray
    push: float


class PPO:
    """Trains a population. The two advantages are standardised apart, so neither reward's unit matters."""

    def __init__(self, population: Population, settings: PPOSettings, rng: np.random.Generator):
        self.population, self.settings, self.rng = population, settings, rng
        self.likelihood = Likelihood(population.actor.policy.action_space, population.actor.squash)
        self.learning_rate, self.n_updates = settings.learning_rate / 4, 0
        #: The centre and the scale of each of the two values.
        self.value_units = np.array([[0.0, 0.0], [0.0, 0.0]])

    @cached_property
    def optimizer(self) -> th.optim.Adam:
        """Made when first needed, since that takes torch a second."""
        named = dict(self.population.named_parameters())
        parts = {name: 1 if name.startswith("critic") else 2 * name.startswith("extractor") for name in named}
        groups = [[value for name, value in named.items() if parts[name] == part] for part in range(3)]
        return th.optim.Adam([{"params": group} for group in groups], self.settings.learning_rate, eps=1e-5, fused=True)

    def update(self, rollouts: Sequence[Rollout], gamma: float, critic_only: bool = False, haste: float = 1) -> None:
        """Learn from a batch of episodes with this discount, in ``haste`` times fewer epochs than usual."""
        population, settings, device = self.population, self.settings, self.population.mean.device
        lengths = np.array([len(rollout.rewards) for rollout in rollouts])
        ends = (lengths + 1).cumsum()
        inputs = population.prepare(np.concatenate([rollout.episode.observations for rollout in rollouts]))
        owners = th.eye(population.size, device=device)[np.repeat([each.owner for each in rollouts], lengths + 1)]
        push = np.repeat([rollout.push for rollout in rollouts], lengths)

        @th.no_grad()
        def estimate(rate: float) -> tuple[th.Tensor, th.Tensor]:
            parts = zip(inputs.split(1024), owners.split(1024), strict=True)
            values = np.split(th.cat([population(*part)[1] for part in parts]).cpu().numpy(), ends[:-1])
            advantages, targets = self._advantages(rollouts, values, gamma, rate)
            return tensor((1 - push) * advantages[:, 0] + push * advantages[:, 1]), tensor(targets)

        def tensor(array: np.ndarray) -> th.Tensor:
            return th.as_tensor(array, dtype=th.float32 if array.dtype.kind == "f" else None, device=device)

        acted = np.delete(np.arange(len(inputs)), ends - 1)
        samples = tensor(self.likelihood.samples(np.concatenate([each.episode.actions for each in rollouts])))
        log_scales = tensor(np.log([rollout.noise for rollout in rollouts]).repeat(lengths, 0))
        outputs, masks = tensor(np.concatenate([each.outputs for each in rollouts])), []
        if rollouts[0].episode.masks is not None:
            masks = [tensor(np.concatenate([each.episode.masks for each in rollouts]))]
        old = self.likelihood.log_prob(outputs, log_scales, samples, *masks)[0]
        fixed = (inputs[acted], owners[acted], samples, old, *masks)
        n_minibatches = int(np.clip(len(acted) // settings.min_minibatch, 1, settings.n_minibatches))
        dense, _, extractor = self.optimizer.param_groups
        dense["lr"] = 0 if critic_only else self.learning_rate
        extractor["lr"] = min(dense["lr"], settings.extractor_rate)
        n_epochs, divergences = max(round(settings.n_epochs / haste), 2), []
        with th.enable_grad():
            for epoch in range(n_epochs):
                if epoch % settings.refresh == 0:
                    columns = (*estimate(0 if epoch else max(1 / (1 + self.n_updates), 0.1)), *fixed)
                order = th.as_tensor(self.rng.permutation(len(acted)))
                batches = zip(*(column[order].tensor_split(n_minibatches) for column in columns), strict=True)
                divergences.append(np.mean([self._step(*batch) for batch in batches]))
                if divergences[-1] - divergences[0] > 3 * settings.target_kl:
                    break
        if not critic_only and len(divergences) > 1:
            # Episodes may come from an earlier policy, which the first epoch shows.
            moved = max(divergences[-1] - divergences[0] / 2, 1e-9) * n_epochs / len(divergences)
            change = np.clip((settings.target_kl / moved) ** 0.25, 0.6, 1.2)
            self.learning_rate = float(np.clip(self.learning_rate * change, 1e-6, settings.learning_rate))
        self.n_updates += 1

    def _advantages(
        self, rollouts: Sequence[Rollout], values: list[np.ndarray], gamma: float, rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Standardised generalised advantages, and the critic's targets, whose units move by ``rate``."""
        centre, scale = self.value_units
        decay, advantages, targets = gamma * self.settings.gae_lambda, [], []
        for rollout, standard in zip(rollouts, values, strict=True):
            worth = centre + scale * standard
            worth[-1] *= rollout.episode.ending != Ending.TERMINATED
            errors = (rollout.rewards + gamma * worth[1:] - worth[:-1])[::-1].T.tolist()
            sums = [list(accumulate(row, lambda later, error: error + decay * later)) for row in errors]
            advantages.append(np.array(sums).T[::-1])
            targets.append(advantages[-1] + worth[:-1])
        joined, wanted = np.concatenate(advantages), np.concatenate(targets)
        self._change_units(
            centre + rate * (wanted.mean(0) - centre),
            np.sqrt((1 - rate) * scale**2 + rate * (wanted.var(0) + (1 - rate) * (wanted.mean(0) - centre) ** 2)),
        )
        centre, scale = self.value_units
        return (joined - joined.mean(0)) / (joined.std(0) + 1e-30), (wanted - centre) / (scale + 1e-30)

    @th.no_grad()
    def _change_units(self, centre: np.ndarray, scale: np.ndarray) -> None:
        """Rescale the critic's last layer so that its values stay as they were (PopArt)."""
        (old_centre, old_scale), unit = self.value_units, np.where(scale > 0, scale, 1)
        weight, bias = self.population.critic_weights[-1], self.population.critic_biases[-1]
        ratio, shift = (bias.new_tensor(each / unit) for each in (old_scale, old_centre - centre))
        weight *= ratio
        bias[:] = bias * ratio + shift
        self.value_units = np.array([centre, scale])

    def _step(self, *batch: th.Tensor) -> float:
        """One step of the optimiser. Returns how far the policies have moved from those that acted."""
        (advantages, targets, inputs, owners, samples, old, *masks), settings = batch, self.settings
        outputs, values = self.population(inputs, owners)
        log_probs, entropy = self.likelihood.log_prob(outputs, self.population.log_scale, samples, *masks)
        ratios = (log_ratios := (log_probs - old).clamp(-10, 10)).exp()
        clipped = ratios.clamp(1 - settings.clip_range, 1 + settings.clip_range)
        gain = th.minimum(ratios * advantages, clipped * advantages).mean()
        gain = gain + settings.ent_coef[self.likelihood.continuous] * entropy
        if self.likelihood.continuous:
            gain = gain - settings.saturation[1] * self.likelihood.excess(outputs, settings.saturation[0])
        self.optimizer.zero_grad()
        (th.nn.functional.mse_loss(values, targets) - gain).backward()
        dense, _, extractor = self.optimizer.param_groups
        th.nn.utils.clip_grad_norm_(dense["params"] + extractor["params"], settings.max_grad_norm, foreach=True)
        self.optimizer.step()
        return float((ratios.detach() - 1 - log_ratios.detach()).mean())

    def state_dict(self) -> dict[str, Any]:
        """The networks and the optimiser, as arrays."""
        moments = self.optimizer.state_dict()["state"] if self.n_updates else {}
        return {
            "population": {name: value.cpu().numpy() for name, value in self.population.state_dict().items()},
            "optimizer": {str(i): {name: x.cpu().numpy() for name, x in item.items()} for i, item in moments.items()},
            "learning_rate": self.learning_rate,
            "n_updates": self.n_updates,
            "value_units": self.value_units,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The inverse of ``state_dict``."""
        self.population.load_state_dict({name: th.tensor(value) for name, value in state["population"].items()})
        self.learning_rate, self.n_updates = float(state["learning_rate"]), int(state["n_updates"])
        self.value_units = state["value_units"]
        if saved := state.get("optimizer"):
            moments = {int(i): {name: th.tensor(x) for name, x in item.items()} for i, item in saved.items()}
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
