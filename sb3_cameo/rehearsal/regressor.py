"""The small networks of which the model is made."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sb3_cameo.guidance.gradients import Adam, Pass, new_networks, squared_relu

BATCH_SIZE, LEARNING_RATE = 128, 1e-2
# Updates between two measurements of the rows' errors, and the most rows measured.
ROUND, N_MEASURED = 250, 16_384
# A row that is fitted exactly is drawn as often as one with this share of the mean error.
LEAST_ERROR = 0.1
# A row whose error has grown since it was measured pulls at most this many times as hard.
MAX_PULL = 3
# A standardised input is clipped to this size for learning. Each layer squares it, so an absurd one would overflow.
MAX_INPUT = 100

#: Gives a loss's gradient from outputs and targets.
Slopes = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Units(NamedTuple):
    """The centre and scale of each input, and what a call multiplies each output by."""

    mean: np.ndarray
    scale: np.ndarray
    output_scale: np.ndarray


class Regressor:
    """A dense network that is trained on rows in standard units, and used on columns in the env's own."""

    def __init__(self, rng: np.random.Generator, widths: Sequence[int]):
        (parameters, self._gradient), (self._layers, self._gradient_layers) = new_networks(rng, widths, 2)
        self._activations = [squared_relu] * (len(widths) - 2) + [None]
        self._optimizer = Adam(parameters, LEARNING_RATE)
        self._rng = rng
        self._matrices: list[np.ndarray] = []

    def fit(self, inputs: np.ndarray, targets: np.ndarray, slopes: Slopes, units: Units, n_updates: int) -> None:
        """
        Learn from these rows, at a rate that falls to nothing.

        Most steps are alike and soon learned, while good policies depend on the rare ones. So a row is drawn in
        proportion to its error, and then weighted down by as much, which leaves the loss as it is.
        """
        mean, scale, output_scale = units
        inputs = ((inputs - mean) / scale).clip(-MAX_INPUT, MAX_INPUT)
        for update in range(n_updates):
            if not update % ROUND:
                batches = self._draw(inputs, targets, slopes)
            rows, errors = next(batches)
            self._optimizer.learning_rate = LEARNING_RATE * min(1, 1.5 * (1 - update / n_updates))
            forward = Pass(self._layers, self._activations, inputs[rows])
            pulls = slopes(forward.outputs, targets[rows]) / errors
            forward.back(np.clip(pulls, -MAX_PULL, MAX_PULL), self._gradient_layers)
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

    def _draw(self, inputs: np.ndarray, targets: np.ndarray, slopes: Slopes) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A round's batches of rows, with their errors."""
        rows = self._rng.permutation(len(inputs))[:N_MEASURED]
        outputs = Pass(self._layers, self._activations, inputs[rows]).outputs
        errors = np.abs(slopes(outputs, targets[rows])).sum(1)
        errors += LEAST_ERROR * errors.mean() + 1e-12
        drawn = self._rng.choice(len(rows), (ROUND, BATCH_SIZE), p=errors / errors.sum(dtype=np.float64))
        return zip(rows[drawn], errors[drawn, None], strict=True)
