"""The forward pass of many policies of one layout, a different one in each row."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import torch as th

from sb3_cameo.policies.arrays import ArrayFunction, in_turn
from sb3_cameo.policies.device import MIN_GPU_WEIGHTS
from sb3_cameo.policies.network import Network

Rows = int | slice | np.ndarray | list[int]
# BLAS costs about 45 ns for each policy's layer, however small. With this many policies, and layers up to this size,
# it is faster to store them side by side and vectorise across them.
ACROSS_MIN_WIDTH, ACROSS_MAX_LAYER = 96, 256


class DenseBatch:
    """
    Holds ``width`` policies of one layout. All start with weights of zero.

    It computes ``Network.forward`` for the step path, whose cost is mostly the number of NumPy calls. So it is a fixed
    list of calls on buffers that are made once, and each layer's input ends in a column of ones, for the bias.

    :param network: The policies' layout
    :param width: The number of policies
    """

    def __init__(self, network: Network, width: int):
        largest = max(layer.shape[0] * layer.shape[1] for layer in network.layers)
        across = width >= ACROSS_MIN_WIDTH and largest <= ACROSS_MAX_LAYER and not network.tabular
        order: Literal["C", "F"] = "F" if across else "C"
        self._weights = np.zeros((width, network.n_weights), np.float32, order)
        self._trunk = network.trunk if network.has_trunk else None
        self._calls: list[Callable[[], Any]] = []

        matrices = network.matrices(self._weights)
        if network.tabular:
            self._inputs = values = np.zeros(width, np.intp)
        else:
            values = np.ones((width, network.layers[0].shape[0]), np.float32, order)
            self._inputs = values[:, :-1]
        for index, layer in enumerate(network.layers):
            sums = np.empty((width, layer.shape[1]), np.float32, order)
            self._calls.append(_affine(values, matrices[index], sums))
            if index + 1 < len(matrices):
                values = np.ones((width, matrices[index + 1].shape[1]), np.float32, order)
                self._calls.append(_activation(layer.activations, sums, values[:, :-1]))
            elif layer.activations:
                self._calls.append(_activation(layer.activations, sums, sums))
        # Envs written in C expect each action's numbers to lie together.
        self._outputs = np.ascontiguousarray(sums)
        if self._outputs is not sums:
            self._calls.append(partial(np.copyto, self._outputs, sums))

    def set(self, rows: Rows, weights: np.ndarray) -> None:
        """Copy in the weights of one policy, or of one for each of several rows."""
        self._weights[rows] = weights

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Each policy's last layer, given its row of what ``Network.encode`` returned. The next call overwrites it."""
        self._inputs[...] = inputs if self._trunk is None else self._trunk(inputs)
        for call in self._calls:
            call()
        return self._outputs


class TorchBatch:
    """A ``DenseBatch`` that keeps its weights on the policy's device. The network must not be tabular."""

    def __init__(self, network: Network, width: int):
        self._network, self._device = network, network.policy.device
        self._weights = th.zeros((width, network.n_weights), device=self._device)

    def set(self, rows: Rows, weights: np.ndarray) -> None:
        """As ``DenseBatch.set``."""
        self._weights[rows] = th.tensor(weights, dtype=th.float32, device=self._device)

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """As ``DenseBatch.outputs``."""
        features = np.asarray(self._network.trunk(inputs), np.float32).reshape(len(self._weights), -1)
        return self.forward(th.tensor(features, device=self._device)).cpu().numpy()

    @th.no_grad()
    def forward(self, values: th.Tensor) -> th.Tensor:
        """What the sampled layers of each policy make of its row."""
        return self._network.forward(self._weights, values[:, None])[:, 0]


def dense_batch(network: Network, width: int) -> DenseBatch | TorchBatch:
    """The quicker of the two, for this many policies of one layout."""
    large = width * network.n_weights >= MIN_GPU_WEIGHTS
    on_gpu = large and network.policy.device.type != "cpu" and not network.tabular
    return TorchBatch(network, width) if on_gpu else DenseBatch(network, width)


def _affine(values: np.ndarray, matrices: np.ndarray, out: np.ndarray) -> Callable[[], Any]:
    """The fastest call that writes each row of ``values`` times its own matrix. 1-D ``values`` are state indices."""
    if values.ndim == 1:
        rows, biases = np.arange(len(values)), matrices[:, -1]
        if len(values) > 1:
            return lambda: np.add(matrices[rows, values], biases, out)
        table, bias, row = matrices[0], biases[0], out[0]
        return lambda: np.add(table[values.item()], bias, row)
    if len(values) == 1:
        return partial(values[0].dot, matrices[0], out[0])
    if values.flags.c_contiguous:
        return partial(np.vecmat, values, matrices, out)
    return partial(np.einsum, "ni,nio->no", values, matrices, out=out)


def _activation(functions: list[ArrayFunction], sums: np.ndarray, out: np.ndarray) -> Callable[[], Any]:
    if functions == [np.tanh]:
        return partial(np.tanh, sums, out)

    def call() -> None:
        out[...] = in_turn(functions, sums)

    return call
