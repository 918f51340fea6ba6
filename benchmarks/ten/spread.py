"""How far apart policies behave, measured so that the noise of their episodes cancels."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from benchmarks.scoring import moments

CONSTANT = 1e-9  # a coordinate whose standard deviation is no greater has only rounding error


def halves(paths: Sequence[np.ndarray], space: spaces.Space) -> np.ndarray:
    """
    Describe a policy twice: by its even episodes, and by its odd ones.

    :param paths: Its episodes' observations. The single episode of a deterministic task serves as both halves.
    :param space: The observation space. A discrete state is one-hot, as the policy sees it.
    :return: Indexed by ``[half, mean or standard deviation, coordinate]``
    """
    if isinstance(space, spaces.Discrete):
        paths = [path[:, None] == space.start + np.arange(space.n) for path in paths]
    paths = [path.reshape(len(path), -1) for path in paths]
    return np.array([moments(paths[::2]), moments(paths[1::2] or paths)])


def spread(policies: ArrayLike, baseline: ArrayLike) -> tuple[float, float] | None:
    """
    Return the mean and the least distance over pairs, or ``None`` if there is no pair or nothing gives a scale.

    :param policies: Each policy's ``halves``
    :param baseline: The ``halves`` of the policies whose variation within an episode is each coordinate's unit
    """
    described = np.asarray(policies)
    if len(described) < 2:
        return None
    scale = np.asarray(baseline)[:, :, 1].mean((0, 1))
    if not (varies := scale > CONSTANT).any():
        return None
    scaled = described[..., varies] / scale[varies]
    first, second = np.triu_indices(len(scaled), 1)
    gaps = scaled[first] - scaled[second]
    distances = np.sqrt((gaps[:, 0] * gaps[:, 1]).mean((1, 2)).clip(min=0))
    return float(distances.mean()), float(distances.min())
