"""A move that changes what a policy does in one place."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sb3_cameo.guidance.context import Context
from sb3_cameo.mcmc.moves import Move, Proposal

TRIES = 8


@dataclass(frozen=True)
class LocalMove(Move):
    """
    Change the action in one state on the policy's own path, and as little as possible elsewhere on it.

    With Discrete observations, that state's weights are redrawn until the action differs, and the step is the share of
    the states off the path that are redrawn too. Otherwise the last layer changes, by least squares.
    """

    exact: ClassVar[bool] = False
    steps: tuple[float, ...] = (0.2, 1.0)

    def propose(self, rng: np.random.Generator, positions: np.ndarray, steps: np.ndarray, context: Context) -> Proposal:
        # Often the end of the path, which is where a policy that fails goes wrong.
        picks = [
            len(path.rewards) - 1 if rng.random() < 0.3 else int(rng.integers(len(path.rewards)))
            for path in context.paths
        ]
        change = self._redraw_state if context.basis.actor.tabular else self._bend_outputs
        return Proposal(change(rng, positions.copy(), steps, context, picks))

    @staticmethod
    def _redraw_state(
        rng: np.random.Generator, positions: np.ndarray, steps: np.ndarray, context: Context, picks: list[int]
    ) -> np.ndarray:
        basis, actor = context.basis, context.basis.actor
        tables, rows = actor.matrices(positions)[0][:, :-1], np.arange(len(positions))
        off_path = rng.random(tables.shape[:2]) < steps
        for row, path in enumerate(context.paths):
            off_path[row, path.observations] = False
        tables[off_path] = rng.standard_normal((off_path.sum(), tables.shape[2]))
        states = np.array([path.observations[pick] for path, pick in zip(context.paths, picks, strict=True)])
        before = np.array([path.actions[pick] for path, pick in zip(context.paths, picks, strict=True)])
        for _ in range(TRIES):
            tables[rows, states[rows]] = rng.standard_normal((len(rows), tables.shape[2]))
            after = actor.decode(actor.outputs(basis.to_weights(positions[rows]), states[rows, None])[:, 0])
            rows = rows[(after == before[rows]).reshape(len(rows), -1).all(1)]
            if not len(rows):
                break
        return positions

    @staticmethod
    def _bend_outputs(
        rng: np.random.Generator, positions: np.ndarray, steps: np.ndarray, context: Context, picks: list[int]
    ) -> np.ndarray:
        basis, actor = context.basis, context.basis.actor
        weights = basis.to_weights(positions)
        for row, (path, pick) in enumerate(zip(context.paths, picks, strict=True)):
            hidden = actor.last_hidden(weights[row], path.observations).astype(np.float64)
            last = actor.matrices(weights[row])[-1]
            kernel = hidden @ hidden.T
            ridge = 0.02 * np.trace(kernel) + 1e-30
            direction = hidden.T @ np.linalg.inv(kernel + ridge * np.eye(len(kernel)))[pick]
            size = 2 * steps[row] * max((hidden @ last).std(0).mean(), 0.1 * basis.gain)
            last += np.outer(direction / (hidden[pick] @ direction + 1e-12), size * rng.standard_normal(last.shape[1]))
        return basis.to_positions(weights)
