"""Gradient descent on small dense networks. At this size NumPy takes under half the time that torch does."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from sb3_cameo.policies.arrays import ArrayFunction, in_turn

#: A layer's weights (..., inputs, outputs) and its bias (..., 1, outputs), or their gradients.
Dense = tuple[np.ndarray, np.ndarray]
#: Gives its outputs, and a function that gives their slopes.
Activation = Callable[[np.ndarray], tuple[np.ndarray, Callable[[], np.ndarray]]]
NUDGE = 1e-2


def relu(values: np.ndarray) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """The rectifier."""
    active = (values > 0).astype(np.float32)
    return values * active, lambda: active


def squared_relu(values: np.ndarray) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
    """The square of the rectifier. It is as cheap, and fits smooth functions with half the error."""
    positive = np.maximum(values, np.zeros((), np.float32), out=values)
    return np.square(positive), lambda: positive + positive


def differenced(functions: Sequence[ArrayFunction]) -> Activation | None:
    """Any element-wise functions, applied in turn, with slopes from a finite difference."""

    def activation(values: np.ndarray) -> tuple[np.ndarray, Callable[[], np.ndarray]]:
        outputs = in_turn(functions, values)
        return outputs, lambda: (in_turn(functions, values + NUDGE) - outputs) / NUDGE

    return activation if functions else None


def dense(matrices: Sequence[np.ndarray]) -> list[Dense]:
    """Views of matrices whose last row is the bias."""
    return [(matrix[..., :-1, :], matrix[..., -1:, :]) for matrix in matrices]


def new_networks(rng: np.random.Generator, widths: Sequence[int], n: int) -> tuple[np.ndarray, list[list[Dense]]]:
    """``n`` copies of one random network: a row of parameters for each, and views of each row as layers."""
    shapes = [(n_in + 1, n_out) for n_in, n_out in pairwise(widths)]
    initial = [rng.uniform(-1, 1, rows * columns) / np.sqrt(rows - 1) for rows, columns in shapes]
    vectors, ends = np.tile(np.concatenate(initial, dtype=np.float32), (n, 1)), np.cumsum([len(i) for i in initial])
    parts = (zip(np.split(vector, ends[:-1]), shapes, strict=True) for vector in vectors)
    return vectors, [dense([part.reshape(shape) for part, shape in network]) for network in parts]


class Pass:
    """
    A forward pass that can be followed back. Leading axes of the layers are those of a batch of networks.

    :param layers: The dense layers
    :param activations: What follows each layer
    :param values: One row of inputs for each case
    """

    def __init__(self, layers: Sequence[Dense], activations: Sequence[Activation | None], values: np.ndarray):
        self._steps = []
        for (matrix, bias), activation in zip(layers, activations, strict=True):
            inputs, values, slopes = values, values @ matrix, None
            values += bias
            if activation is not None:
                values, slopes = activation(values)
            self._steps.append((inputs, matrix, slopes))
        self.outputs = values

    def back(self, gradient: np.ndarray, into: Sequence[Dense] | None = None) -> np.ndarray:
        """From a loss's gradient at the outputs, return that at the inputs, and write those of the layers ``into``."""
        for index, (inputs, matrix, slopes) in reversed(list(enumerate(self._steps))):
            if slopes is not None:
                gradient = gradient * slopes()
            if into is not None:
                into[index][0][:] = inputs.mT @ gradient
                into[index][1][:] = np.ones((1, gradient.shape[-2]), np.float32) @ gradient
            gradient = gradient @ matrix.mT
        return gradient


class Adam:
    """Adam with decoupled weight decay. It changes ``parameters`` in place."""

    def __init__(self, parameters: np.ndarray, learning_rate: float, decay: float = 0.0):
        self.parameters, self.learning_rate, self.decay = parameters, learning_rate, decay
        self._mean, self._square = np.zeros_like(parameters), np.zeros_like(parameters)
        self._n_steps = 0

    def step(self, gradient: np.ndarray) -> None:
        """Take one step against the gradient."""
        self._n_steps += 1
        # The averages of a unit that never fires would decay into subnormal numbers, which are very slow.
        gradient = gradient + 1e-15
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.001 * (np.square(gradient) - self._square)
        rate = self.learning_rate * (1 - 0.999**self._n_steps) ** 0.5 / (1 - 0.9**self._n_steps)
        self.parameters *= 1 - self.learning_rate * self.decay
        self.parameters -= rate * self._mean / (np.sqrt(self._square) + 1e-9)
