"""The pyribs peers' policies, and a batched NumPy loop that runs them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Layers = list[tuple[np.ndarray, np.ndarray]]


class Network:
    """
    The layout of a deterministic policy: scaled or one-hot inputs, and at most one layer of tanh units.

    :param env: Gives the spaces
    :param hidden: Number of hidden units; 0 for a linear policy
    :param centre: Subtracted from a ``Box`` observation
    :param scale: What it is then divided by
    """

    def __init__(self, env: gym.Env, hidden: int, centre: Any, scale: Any):
        self.one_hot = isinstance(env.observation_space, spaces.Discrete)
        self.discrete = isinstance(env.action_space, spaces.Discrete)
        n_inputs, n_outputs = spaces.flatdim(env.observation_space), spaces.flatdim(env.action_space)
        self.shapes = list(pairwise(filter(None, (n_inputs, hidden, n_outputs))))
        self.n_weights = sum((rows + 1) * columns for rows, columns in self.shapes)
        self.centre, self.scale = (np.broadcast_to(value, n_inputs) for value in (centre, scale))

    def layers(self, weights: np.ndarray) -> Layers:
        """Turn each row of weights into matrices and biases, with the scaling by fan-in and of the inputs built in."""
        layers: Layers = []
        for rows, columns in self.shapes:
            block, weights = np.split(weights, [(rows + 1) * columns], axis=1)
            matrix, bias = np.split(block.reshape(-1, rows + 1, columns), [rows], axis=1)
            if layers:
                matrix = matrix / np.sqrt(rows)
            elif not self.one_hot:
                matrix = matrix / (np.sqrt(rows) * self.scale[:, None])
                bias = bias - self.centre[None] @ matrix
            layers.append((matrix.copy(), bias.copy()))
        return layers

    def act(self, layers: Layers, obs: np.ndarray) -> np.ndarray:
        """Give the actions for observations indexed by ``[policy, episode]``. Continuous ones lie within 1 of zero."""
        matrix, bias = layers[0]
        outputs = (matrix[np.arange(len(matrix))[:, None], obs] if self.one_hot else obs @ matrix) + bias
        for matrix, bias in layers[1:]:
            outputs = np.tanh(outputs) @ matrix + bias
        return outputs.argmax(-1) if self.discrete else np.tanh(outputs)


@dataclass
class Policy:
    """One row of weights, with SB3's ``predict``."""

    network: Network
    weights: np.ndarray

    def __post_init__(self) -> None:
        self._layers = self.network.layers(self.weights[None])

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Any:
        return self.network.act(self._layers, observation[None])[0], None


class Player:
    """
    Runs each env under its own policy, with one forward pass for all, and gives an env the next episode as one ends.

    The envs are stepped directly, so one that has no work rests: the peer wastes no steps at the end of a generation,
    and does not pay for ``DummyVecEnv``'s copies.

    :param envs: Plain envs
    :param network: The policies' layout
    :param describe: Turns an episode's observations into a few numbers
    :param on_steps: Called at every step, with the number taken so far
    :param seed: Seed of the envs
    """

    def __init__(
        self,
        envs: list[gym.Env],
        network: Network,
        describe: Callable[[np.ndarray], list[float]],
        on_steps: Callable[[int], None],
        seed: int,
    ):
        self.envs, self.network, self.describe, self.on_steps, self.steps = envs, network, describe, on_steps, 0
        self._obs = np.array([[env.reset(seed=seed * len(envs) + i)[0]] for i, env in enumerate(envs)])

    def play(self, weights: np.ndarray, n_episodes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the returns and the descriptors of some episodes, indexed by ``[policy, episode]``."""
        envs, obs, n_jobs = self.envs, self._obs, len(weights) * n_episodes
        layers = self.network.layers(weights)
        loaded = [(matrix[[0] * len(envs)], bias[[0] * len(envs)]) for matrix, bias in layers]
        returns, descriptors, jobs = [0.0] * n_jobs, [[0.0]] * n_jobs, iter(range(n_jobs))
        busy: dict[int, tuple[int, list]] = {}

        def begin(i: int) -> None:
            if (job := next(jobs, None)) is None:
                busy.pop(i, None)
                return
            for (matrix, bias), (matrices, biases) in zip(loaded, layers, strict=True):
                matrix[i], bias[i] = matrices[job // n_episodes], biases[job // n_episodes]
            obs[i] = first = envs[i].reset()[0]
            busy[i] = job, [first]

        for i in range(len(envs)):
            begin(i)
        while busy:
            actions = self.network.act(loaded, obs)[:, 0].tolist()
            self.steps += len(busy)
            for i, (job, path) in list(busy.items()):
                seen, reward, terminated, truncated, _ = envs[i].step(actions[i])
                obs[i] = seen
                path.append(seen)
                returns[job] += reward  # type: ignore[operator]
                if terminated or truncated:
                    descriptors[job] = self.describe(np.array(path))
                    begin(i)
            self.on_steps(self.steps)
        shape = len(weights), n_episodes
        return np.reshape(returns, shape), np.reshape(descriptors, (*shape, -1))
