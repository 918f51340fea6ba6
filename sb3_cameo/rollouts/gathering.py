"""Keeps each env's infos whole while Gymnasium gathers them into arrays."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv


def add_info(env: VectorEnv, gathered: dict[str, Any], info: dict[str, Any], index: int) -> dict[str, Any]:
    """
    ``VectorEnv._add_info``, after making room for values of another type or shape than the first env's.

    Gymnasium's own would round a cost of 0.5 to 0 in an array that another env began with an int.
    """
    for key, value in info.items():
        if not isinstance(column := gathered.get(key), np.ndarray) or column.dtype == object:
            continue
        given = np.asarray(value if isinstance(value, int | float | np.generic | np.ndarray) else None)
        if given.shape != column.shape[1:] or given.dtype.kind not in "biuf":
            gathered[key] = np.fromiter(column, object, len(column))
        elif given.dtype != column.dtype:
            gathered[key] = column.astype(np.result_type(column, given))
    return type(env)._add_info(env, gathered, info, index)
