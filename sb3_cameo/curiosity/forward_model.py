"""The paper's curiosity: the error of a network that predicts the next observation."""

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from sb3_cameo.checks import check_integer, check_number
from sb3_cameo.curiosity.base import Curiosity
from sb3_cameo.rollouts import Transitions
from sb3_cameo.rollouts.features import Features

UPDATES_PER_BATCH = 2


class ForwardModel(Curiosity):
    """
    Predicts the next observation from the observation and the action. Its squared error is the novelty.

    An episode's error is the mean over its steps, so that a longer episode earns no more.

    :param net_arch: Widths of the hidden layers
    :param learning_rate: Adam's learning rate
    :param reward_weight: If given, the error counts as this much reward for each unit, as in the paper, where it is
        (1 - μ) / μ. By default its log is used, so that no unit matters.
    """

    def __init__(
        self, net_arch: tuple[int, ...] = (64,), learning_rate: float = 3e-3, reward_weight: float | None = None
    ):
        if not isinstance(net_arch, list | tuple):
            raise ValueError(f"net_arch must be a list of layer widths; got {net_arch!r}")
        self.net_arch = [check_integer("Each width in net_arch", width) for width in net_arch]
        self.learning_rate = check_number("learning_rate", learning_rate, 0, above=True)
        self.reward_weight = None if reward_weight is None else check_number("reward_weight", reward_weight, 0)

    def setup(self, features: Features, rng: np.random.Generator) -> None:
        self._build(features, int(rng.integers(2**31)))

    def get_state(self) -> dict[str, np.ndarray]:
        state = {name: tensor.numpy().copy() for name, tensor in self.network.state_dict().items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            state |= {f"adam.{index}.{name}": tensor.numpy().copy() for name, tensor in moments.items()}
        return state

    def set_state(self, state: dict[str, np.ndarray], features: Features) -> None:
        self._build(features, 0)
        self.network.load_state_dict({name: th.tensor(state[name]) for name in self.network.state_dict()})
        optimizer = self.optimizer.state_dict()
        for key in state.keys() - self.network.state_dict().keys():
            _, index, name = key.split(".")
            optimizer["state"].setdefault(int(index), {})[name] = th.tensor(state[key])
        self.optimizer.load_state_dict(optimizer)

    def _build(self, features: Features, seed: int) -> None:
        self.features, width = features, features.observation_width
        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed(seed)
            self.network = nn.Sequential(*create_mlp(width + features.action_width, width, self.net_arch))
        self.optimizer = th.optim.Adam(self.network.parameters(), self.learning_rate, fused=True)

    def update(self, transitions: Transitions) -> None:
        inputs, changes = self._examples(transitions)
        for _ in range(UPDATES_PER_BATCH):
            self.optimizer.zero_grad()
            with th.enable_grad():
                (self.network(inputs) - changes).square().sum(1).mean().backward()
            self.optimizer.step()

    def error(self, transitions: Transitions) -> np.ndarray:
        inputs, changes = self._examples(transitions)
        with th.no_grad():
            return (self.network(inputs) - changes).square().sum(1).numpy()

    def log_utility(self, novelty: np.ndarray, temperature: float) -> np.ndarray:
        if self.reward_weight is None:
            return super().log_utility(novelty, temperature)
        return self.reward_weight * novelty / temperature

    def _examples(self, transitions: Transitions) -> tuple[th.Tensor, th.Tensor]:
        """The network's inputs, and the changes in the observation that it should predict."""
        before, after = (
            np.clip(self.features.observations(observations), -1e3, 1e3)
            for observations in (transitions.observations, transitions.next_observations)
        )
        inputs = np.concatenate([before, self.features.actions(transitions.actions)], 1)
        return th.from_numpy(inputs).float(), th.from_numpy(after - before).float()
