"""When a GPU is worth its overhead, and the step path on one."""

from typing import TYPE_CHECKING

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import get_device
from torch import nn

from sb3_cameo.policies.dense import DenseBatch, Rows

if TYPE_CHECKING:
    from sb3_cameo.policies.actor import Actor

# One core gets through this many weights in about 100 µs, which is a guess at the cost of a trip to a GPU and back.
MIN_GPU_WEIGHTS = 2**20


def choose_device(policy: BasePolicy, device: th.device | str) -> th.device:
    """As SB3's ``get_device``, but ``"auto"`` means the CPU unless the policy has a convolution or is large."""
    convolves = any(isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) for module in policy.modules())
    large = sum(parameter.numel() for parameter in policy.parameters()) >= MIN_GPU_WEIGHTS
    return get_device("cpu" if device == "auto" and not (convolves or large) else device)


def dense_batch(actor: Actor, width: int) -> DenseBatch | TorchBatch:
    """The quicker of the two, for this many policies of one layout."""
    on_gpu = actor.policy.device.type != "cpu" and width * actor.n_weights >= MIN_GPU_WEIGHTS and not actor.tabular
    return TorchBatch(actor, width) if on_gpu else DenseBatch(actor, width)


class TorchBatch:
    """A ``DenseBatch`` that keeps its weights on the policy's device. The actor must not be tabular."""

    def __init__(self, actor: Actor, width: int):
        self._actor, self._device = actor, actor.policy.device
        self._weights = th.zeros((width, actor.n_weights), device=self._device)

    def set(self, rows: Rows, weights: np.ndarray) -> None:
        """As ``DenseBatch.set``."""
        self._weights[rows] = th.tensor(weights, dtype=th.float32, device=self._device)

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """As ``DenseBatch.outputs``."""
        features = np.asarray(self._actor.trunk(inputs), np.float32).reshape(len(self._weights), -1)
        return self.forward(th.tensor(features, device=self._device)).cpu().numpy()

    @th.no_grad()
    def forward(self, values: th.Tensor) -> th.Tensor:
        """What the sampled layers of each policy make of its row."""
        layers = iter(self._actor.layers)
        for module in self._actor.modules:
            if isinstance(module, nn.Linear):
                layer = next(layers)
                matrices = self._weights[:, layer.span].unflatten(1, layer.shape)
                values = th.baddbmm(matrices[:, -1:], values[:, None], matrices[:, :-1])[:, 0]
            else:
                values = module(values)
        return values
