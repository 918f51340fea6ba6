"""Where a task has a left and a right, a policy's mirror image solves it the other way."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_cameo.policies.actor import Actor
from sb3_cameo.rehearsal.dynamics import Dynamics

# Mirrors drawn, the stored steps on which each is tried, and the most that are kept.
N_DRAWN, N_TRIED, MAX_MIRRORS = 1024, 32, 8
# A mirror is likely if the model is at most this far off on mirrored steps, in units of the changes' size.
MAX_MISS = 0.3


class Mirror(NamedTuple):
    """
    A symmetry that an env may have.

    :param signs: Multiplies the observations
    :param turn: The matrix that multiplies a row of action features, or of a policy's outputs
    """

    signs: np.ndarray
    turn: np.ndarray

    def image(self, actor: Actor, weights: np.ndarray) -> np.ndarray:
        """The weights of the policy that does in the mirror what these do."""
        matrices = actor.matrices(image := weights.copy())
        matrices[0][:-1] *= self.signs[:, None]
        matrices[-1][:] = matrices[-1] @ self.turn
        return image


def likely_mirrors(model: Dynamics) -> list[Mirror]:
    """Those under which episodes start alike and the model's motion stays true, the truest first."""
    rng, starts, seen = model.rng, model.replay.starts, model.replay.all().following
    two_sided = (np.abs(starts.mean(0)) <= starts.std(0) / 2) & (seen.min(0) < 0) & (seen.max(0) > 0)
    signs = np.where(two_sided, rng.choice([-1, 1], (N_DRAWN, len(two_sided))), 1).astype(np.float32)
    turns = _turns(model.features.action_space, model.features.action_width, rng)
    rows = np.unique(np.hstack([signs, turns.reshape(N_DRAWN, -1)]), axis=0, return_index=True)[1]
    # With no observation negated, an image would do the same or be wrong.
    rows = rows[(signs[rows] < 0).any(1)]
    if not len(rows):
        return []
    signs, turns, steps = signs[rows, None], turns[rows], model.replay.draw(N_TRIED)
    inputs = np.concatenate([steps.observations * signs, steps.inputs[:, len(two_sided) :] @ turns], 2)
    misses = model.misses(np.concatenate(inputs), np.concatenate(steps.following * signs))
    worst = np.median(misses.reshape(len(rows), N_TRIED, -1), 1).max(1)
    return [Mirror(signs[row, 0], turns[row]) for row in np.argsort(worst)[:MAX_MIRRORS] if worst[row] <= MAX_MISS]


def _turns(space: spaces.Space, width: int, rng: np.random.Generator) -> np.ndarray:
    """Random matrices that negate some coordinates of a Box, or put choices in reverse order or swap two of them."""
    turns = np.tile(np.eye(width, dtype=np.float32), (N_DRAWN, 1, 1))
    if isinstance(space, spaces.Box):
        turns *= rng.choice([-1, 1], (N_DRAWN, 1, width))
    elif isinstance(space, spaces.Discrete):
        for turn, pair in zip(turns, rng.integers(width, size=(N_DRAWN, 2)), strict=True):
            if pair[0] == pair[1]:
                turn[:] = turn[::-1]
            else:
                turn[pair] = turn[pair[::-1]]
    return turns
