"""Action values for continuous observations, and policies that follow their gradient."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.utils import polyak_update
from torch import nn

from sb3_cameo.guidance.critic import Critic
from sb3_cameo.policies.basis import Basis, input_statistics
from sb3_cameo.policies.spaces import squashing
from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.rollouts.features import Features

GAMMA, N_STEPS, TAU = 0.99, 3, 0.02
NET_ARCH, BATCH_SIZE, LEARNING_RATE, STUDENT_LEARNING_RATE = [64, 64], 256, 2e-3, 2e-2
# The replay buffer holds this many steps, or fewer if they are wide.
REPLAY_STEPS, REPLAY_NUMBERS = 200_000, 2**23
N_STUDENTS = 4
# Updates before the students are worth trying, and between restarts of one of them from a chain.
READY_AFTER, RESTART_INTERVAL = 400, 1500


class NetworkCritic(Critic):
    """
    An off-policy Q network (double Q-learning for Discrete actions, DDPG for Box), and a few *students*.

    The students have the layout of the sampled policies and climb the critic's gradient. They never act: a guided move
    proposes a step towards one of them. Like SB3's replay buffers, the stored steps are not saved.

    :param basis: The chains' basis
    :param features: The shared view of observations and actions
    :param rng: The only source of randomness
    """

    def __init__(self, basis: Basis, features: Features, rng: np.random.Generator):
        self.basis, self.features, self.rng = basis, features, rng
        self.discrete = features.n_actions is not None
        self.n_updates = 0
        self._reward_scale = 0.0
        width = basis.actor.n_inputs
        # A row is: input, input N_STEPS later, action features, discounted reward, discount of what follows.
        self._widths = [width, width, features.action_width, 1, 1]
        self._replay = np.zeros((min(REPLAY_STEPS, REPLAY_NUMBERS // sum(self._widths)), sum(self._widths)), np.float32)
        self._n_stored = 0
        self._built = False

    def observe(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            length = len(episode.rewards)
            later = np.minimum(np.arange(length) + N_STEPS, length)
            rewards = np.convolve(episode.rewards, GAMMA ** np.arange(N_STEPS)[::-1])[N_STEPS - 1 :]
            discounts = GAMMA ** (later - np.arange(length)) * (
                (later < length) | (episode.ending != Ending.TERMINATED)
            )
            inputs, actions = episode.observations, self.features.actions(episode.actions)
            rows = np.column_stack([inputs[:-1], inputs[later], actions, rewards, discounts])
            self._replay[(self._n_stored + np.arange(length)) % len(self._replay)] = rows
            self._n_stored += length

    def students(self) -> np.ndarray:
        """The students' weights."""
        return self.basis.to_weights(self._students.detach().numpy())

    def train(self, n_updates: int, incumbents: np.ndarray) -> None:
        """
        :param n_updates: Gradient steps of the critic. Every other one, the students take a step too.
        :param incumbents: Weights from which students may restart
        """
        stored = self._replay[: self._n_stored]
        if not self._built and not self._start(stored):
            return
        mean, scale = (th.tensor(part, dtype=th.float32) for part in (self.basis.mean, self.basis.scale))
        with th.enable_grad():
            for _ in range(n_updates if len(stored) else 0):
                batch = th.from_numpy(stored[self.rng.integers(len(stored), size=BATCH_SIZE)])
                inputs, later, actions, rewards, discounts = batch.split(self._widths, 1)
                inputs, later = (inputs - mean) / scale, (later - mean) / scale
                with th.no_grad():
                    targets = rewards / self._reward_scale + discounts * self._best_value(later)
                values = self._value(self._network, inputs, actions)
                self._descend(self._optimizer, nn.functional.smooth_l1_loss(values, targets))
                self.n_updates += 1
                if self.n_updates % 2 == 0:
                    self._descend(self._student_optimizer, self._student_loss(inputs[: BATCH_SIZE // 2]))
                    polyak_update(self._parameters, self._target_parameters, 2 * TAU)
                if self.n_updates % RESTART_INTERVAL == 0:
                    # The first student is never restarted.
                    student = 1 + self.n_updates // RESTART_INTERVAL % (N_STUDENTS - 1)
                    position = self.basis.to_positions(incumbents[self.rng.integers(len(incumbents))])
                    self._students.data[student] = th.from_numpy(position)
        self.ready = self.n_updates >= READY_AFTER and bool(self._students.isfinite().all())

    def get_state(self) -> dict[str, np.ndarray]:
        if not self._built:
            return {}
        return {
            "network": nn.utils.parameters_to_vector(self._parameters).detach().numpy(),
            "students": self._students.detach().numpy(),
            "inputs": np.array([self.basis.mean, self.basis.scale]),
            "numbers": np.array([self._reward_scale, self.n_updates]),
        }

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._build(state["inputs"][0], state["inputs"][1], state["students"])
        for parameters in (self._parameters, self._target_parameters):
            nn.utils.vector_to_parameters(th.tensor(state["network"]), parameters)
        self._reward_scale, self.n_updates = float(state["numbers"][0]), int(state["numbers"][1])

    def _start(self, stored: np.ndarray) -> bool:
        """Build the networks, unless nothing seen so far tells one action from another."""
        rewards, discounts = stored[:, -2].astype(np.float64), stored[:, -1]
        whole = rewards[discounts == discounts.min(initial=1)]
        if not len(whole) or not rewards.any() or (discounts.all() and np.ptp(whole) == 0):
            return False
        self._reward_scale = 5 * float(np.abs(rewards).mean())
        students = 0.5 * self.rng.standard_normal((N_STUDENTS, self.basis.actor.n_weights))
        self._build(*input_statistics(stored[:, : self._widths[0]]), students)
        return True

    def _build(self, mean: np.ndarray, scale: np.ndarray, students: np.ndarray) -> None:
        actor, n_actions = self.basis.actor, self.features.action_width
        self.basis = replace(self.basis, mean=mean, scale=scale)
        self._factors = th.tensor(Basis.unit(actor).factors, dtype=th.float32)
        sizes = (actor.n_inputs, n_actions) if self.discrete else (actor.n_inputs + n_actions, 1)
        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed(int(self.rng.integers(2**31)))
            self._network = nn.Sequential(*create_mlp(*sizes, NET_ARCH))
        self._target = copy.deepcopy(self._network)
        self._parameters, self._target_parameters = list(self._network.parameters()), list(self._target.parameters())
        self._students = th.tensor(students, dtype=th.float32, requires_grad=True)
        self._optimizer = th.optim.Adam(self._parameters, LEARNING_RATE, fused=True)
        self._student_optimizer = th.optim.AdamW([self._students], STUDENT_LEARNING_RATE, weight_decay=0.01, fused=True)
        if not self.discrete:
            self._squashed = th.from_numpy(squashing(actor.policy.action_space, True)[0])  # type: ignore[arg-type]
        self._built = True

    def _value(self, network: nn.Module, inputs: th.Tensor, actions: th.Tensor) -> th.Tensor:
        if self.discrete:
            return (network(inputs) * actions).sum(-1, keepdim=True)
        return network(th.cat([inputs.expand(*actions.shape[:-1], -1), actions], -1))

    def _best_value(self, inputs: th.Tensor) -> th.Tensor:
        if self.discrete:
            return self._target(inputs).gather(1, self._network(inputs).argmax(1, keepdim=True))
        return self._value(self._target, inputs, self._actions(self._outputs(self._students[:1], inputs))[0])

    def _student_loss(self, inputs: th.Tensor) -> th.Tensor:
        outputs = self._outputs(self._students, inputs)
        if not self.discrete:
            values = self._value(self._network, inputs, self._actions(outputs))
            # The small penalty keeps tanh from saturating, where no gradient is left.
            return 1e-4 * outputs.square().mean() - values.mean()
        with th.no_grad():
            regrets = self._network(inputs)
            regrets = regrets.amax(1, keepdim=True) - regrets
            regrets /= regrets.mean() + 1e-12
            wanted = (-4 * regrets).softmax(1) * regrets.mean(1, keepdim=True).sqrt()
        return (outputs.softmax(-1) * regrets - wanted * outputs.log_softmax(-1)).mean()

    def _outputs(self, students: th.Tensor, inputs: th.Tensor) -> th.Tensor:
        actor = self.basis.actor
        matrices = iter(actor.matrices(students * self._factors))  # type: ignore[arg-type]
        values = inputs.expand(len(students), -1, -1)
        for module in actor.modules:
            if isinstance(module, nn.Linear):
                matrix = next(matrices)
                values = th.baddbmm(matrix[:, -1:], values, matrix[:, :-1])  # type: ignore[call-overload]
            else:
                values = module(values.flatten(0, 1)).unflatten(0, (len(students), -1))
        return values

    def _actions(self, outputs: th.Tensor) -> th.Tensor:
        return th.where(self._squashed, outputs.tanh(), outputs)

    @staticmethod
    def _descend(optimizer: th.optim.Optimizer, loss: th.Tensor) -> None:
        optimizer.zero_grad()
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()
