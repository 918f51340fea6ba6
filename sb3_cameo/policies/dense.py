"""The forward pass of many policies of one layout, a different one in each row."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sb3_cameo.policies.arrays import ArrayFunction, in_turn

if TYPE_CHECKING:
    from sb3_cameo.policies.actor import Actor

Rows = int | slice | np.ndarray | list[int]
# BLAS costs about 45 ns for each policy's layer, however small. With this many policies, and layers up to this size,
# it is faster to store them side by side and vectorise across them.
ACROSS_MIN_WIDTH, ACROSS_MAX_LAYER = 96, 256


class DenseBatch:
    """
    Holds ``width`` policies of one layout. All start with weights of zero.

    With small networks the cost is mostly the number of NumPy calls. So the pass is a fixed list of calls on buffers
    that are made once, and each layer's input ends in a column of ones, which spares adding the bias.

    :param actor: The policies' layout
    :param width: The number of policies
    """

    def __init__(self, actor: Actor, width: int):
        largest = max(layer.shape[0] * layer.shape[1] for layer in actor.layers)
        across = width >= ACROSS_MIN_WIDTH and largest <= ACROSS_MAX_LAYER and not actor.tabular
        order: Literal["C", "F"] = "F" if across else "C"
        self._weights = np.zeros((width, actor.n_weights), np.float32, order)
        self._trunk = actor.trunk if actor.has_trunk else None
        self._calls: list[Callable[[], Any]] = []

        matrices = actor.matrices(self._weights)
        if actor.tabular:
            self._inputs = values = np.zeros(width, np.intp)
        else:
            values = np.ones((width, actor.layers[0].shape[0]), np.float32, order)
            self._inputs = values[:, :-1]
        for index, layer in enumerate(actor.layers):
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
        """Each policy's last layer, given its row of what ``Actor.encode`` returned. The next call overwrites it."""
        self._inputs[...] = inputs if self._trunk is None else self._trunk(inputs)
        for call in self._calls:
            call()
        return self._outputs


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
