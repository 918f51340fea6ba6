"""The small networks of which the model is made."""

from collections.abc import Callable, Sequence

import numpy as np

from sb3_cameo.guidance.gradients import Adam, Pass, new_networks, squared_relu

BATCH_SIZE, LEARNING_RATE = 128, 1e-2


class Regressor:
    """A dense network that is trained on rows in standard units, and used on columns in the env's own."""

    def __init__(self, rng: np.random.Generator, widths: Sequence[int]):
        (parameters, self._gradient), (self._layers, self._gradient_layers) = new_networks(rng, widths, 2)
        self._activations = [squared_relu] * (len(widths) - 2) + [None]
        self._optimizer = Adam(parameters, LEARNING_RATE)
        self._matrices: list[np.ndarray] = []

    def fit(
        self,
        inputs: np.ndarray,
        targets: np.ndarray,
        slopes: Callable[[np.ndarray, np.ndarray], np.ndarray],
        mean: np.ndarray,
        scale: np.ndarray,
        output_scale: np.ndarray,
    ) -> None:
        """
        Take one update for each batch of rows, at a rate that falls to nothing.

        :param slopes: Gives the loss's gradient from a batch's outputs and targets
        :param mean: Centre of each input
        :param scale: Scale of each input
        :param output_scale: What a call multiplies each output by
        """
        inputs = (inputs - mean) / scale
        for start in range(0, len(inputs), BATCH_SIZE):
            rows = slice(start, start + BATCH_SIZE)
            self._optimizer.learning_rate = LEARNING_RATE * min(1, 1.5 * (1 - start / len(inputs)))
            forward = Pass(self._layers, self._activations, inputs[rows])
            forward.back(slopes(forward.outputs, targets[rows]), self._gradient_layers)
            self._optimizer.step(self._gradient)
        matrices = [np.vstack(layer).T.copy() for layer in self._layers]
        matrices[0][:, :-1] /= scale
        matrices[0][:, -1] -= matrices[0][:, :-1] @ mean
        matrices[-1] *= output_scale[:, None]
        self._matrices = matrices

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """A column of outputs for each column of inputs, whose last row is ones. NumPy is fastest along long rows."""
        zeros = np.zeros(values.shape[1], np.float32)
        for matrix in self._matrices[:-1]:
            inputs, values = values, np.empty((len(matrix) + 1, len(zeros)), np.float32)
            hidden, values[-1] = np.matmul(matrix, inputs, values[:-1]), 1
            np.square(np.maximum(hidden, zeros, out=hidden), hidden)
        return self._matrices[-1] @ values
