"""The paper's curiosity: the error of a network that predicts the next observation."""

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from sb3_cameo.curiosity.base import Curiosity
from sb3_cameo.rollouts import Transitions
from sb3_cameo.rollouts.features import Features

UPDATES_PER_BATCH = 2


class ForwardModel(Curiosity):
    """
    Predicts the next observation from the observation and the action. Its squared error is the novelty.

    :param net_arch: Widths of the hidden layers
    :param learning_rate: Adam's learning rate
    :param reward_weight: If given, the error counts as this much reward for each unit, as in the paper, where it is
        (1 - μ) / μ. By default its log is used, so that no unit matters.
    """

    def __init__(
        self, net_arch: tuple[int, ...] = (64,), learning_rate: float = 3e-3, reward_weight: float | None = None
    ):
        self.net_arch, self.learning_rate, self.reward_weight = net_arch, learning_rate, reward_weight

    def setup(self, features: Features, rng: np.random.Generator) -> None:
        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed(int(rng.integers(2**31)))
            self._build(features)

    def get_state(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.network.state_dict().items()}

    def set_state(self, state: dict[str, np.ndarray], features: Features) -> None:
        self._build(features)
        self.network.load_state_dict({name: th.from_numpy(array) for name, array in state.items()})

    def _build(self, features: Features) -> None:
        self.features, width = features, features.observation_width
        self.network = nn.Sequential(*create_mlp(width + features.action_width, width, list(self.net_arch)))
        self.optimizer = th.optim.Adam(self.network.parameters(), self.learning_rate)

    def update(self, transitions: Transitions) -> None:
        for _ in range(UPDATES_PER_BATCH):
            self.optimizer.zero_grad()
            with th.enable_grad():
                self._errors(transitions).mean().backward()
            self.optimizer.step()

    def error(self, transitions: Transitions) -> np.ndarray:
        with th.no_grad():
            return self._errors(transitions).numpy()

    def log_utility(self, novelty: np.ndarray, temperature: float) -> np.ndarray:
        if self.reward_weight is None:
            return super().log_utility(novelty, temperature)
        return self.reward_weight * novelty / temperature

    def _errors(self, transitions: Transitions) -> th.Tensor:
        before = th.from_numpy(self.features.observations(transitions.observations))
        after = th.from_numpy(self.features.observations(transitions.next_observations))
        actions = th.from_numpy(self.features.actions(transitions.actions))
        return (before + self.network(th.cat([before, actions], 1)) - after).square().sum(1)
