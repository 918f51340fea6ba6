"""Torch modules and SB3's preprocessing as functions of NumPy arrays, whose calls cost several times less."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_cameo.policies.spaces import choices

ArrayFunction = Callable[[np.ndarray], np.ndarray]
_relu = partial(np.maximum, np.zeros((), np.float32))


def in_numpy(module: Any) -> ArrayFunction | None:
    """The module's function, if NumPy can compute it. A linear layer's shares memory with the module's weights."""
    if (kind := type(module)) is nn.Linear:
        # `module.weight` gives the same, but takes as long as the product does.
        weight, bias = module._parameters.get("weight"), module._parameters.get("bias")
        if weight is None or bias is None or not weight.is_cpu or weight.dtype is not th.float32:
            return None
        matrix, offsets = weight.detach().numpy().T, bias.detach().numpy()
        return lambda values: values @ matrix + offsets
    if kind is nn.Hardtanh:
        return lambda values: np.minimum(np.maximum(values, module.min_val), module.max_val)
    return np.tanh if kind is nn.Tanh else _relu if kind is nn.ReLU else None


def through_torch(module: nn.Module) -> ArrayFunction:
    """Any module's function over the last axis, computed on the module's own device."""
    device = next((parameter.device for parameter in module.parameters()), "cpu")

    def function(values: np.ndarray) -> np.ndarray:
        with th.no_grad():
            flat = module(th.tensor(values, device=device).flatten(0, -2))
        return flat.cpu().numpy().reshape(*values.shape[:-1], -1)

    return function


def array_functions(modules: list[nn.Module]) -> list[ArrayFunction]:
    """Functions that compute these modules in turn. Modules on a GPU run as one, to cross to it only once."""
    if all(parameter.is_cpu for module in modules for parameter in module.parameters()):
        return [in_numpy(module) or through_torch(module) for module in modules]
    return [through_torch(nn.Sequential(*modules))]


def in_turn[T](functions: Sequence[Callable[[T], T]], values: T) -> T:
    """Apply each function to the result of the one before."""
    for function in functions:
        values = function(values)
    return values


def flattener(space: spaces.Space) -> Callable[[Any], np.ndarray] | None:
    """SB3's preprocessing and flattening of a batch, or None for images."""
    if isinstance(space, spaces.Dict):
        parts = {key: function for key, part in space.spaces.items() if (function := flattener(part))}
        if len(parts) < len(space) or any(len(part.shape or ()) == 3 for part in space.values()):
            return None
        return lambda batch: np.concatenate([flatten(batch[key]) for key, flatten in parts.items()], 1)
    if is_image_space(space):
        return None
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, start = choices(space)
        offsets, width = np.cumsum(sizes) - sizes - start, sum(sizes)

        def one_hot(batch: np.ndarray) -> np.ndarray:
            inputs = np.zeros((len(batch), width), np.float32)
            inputs[np.arange(len(batch))[:, None], batch.reshape(len(batch), -1) + offsets] = 1
            return inputs

        return one_hot
    if len(space.shape or ()) == 1:
        return partial(np.asarray, dtype=np.float32)
    return lambda batch: np.asarray(batch, np.float32).reshape(len(batch), -1)


def pack(batch: Any) -> np.ndarray:
    """A batch of observations as flat rows, with nothing lost. Images stay bytes unless they are beside other parts."""
    if isinstance(batch, dict):
        return np.concatenate([pack(batch[key]) for key in sorted(batch)], 1)
    rows = batch.reshape(len(batch), -1)
    return rows if rows.dtype == np.uint8 else rows.astype(np.float32, copy=False)


def unpack(rows: np.ndarray, space: spaces.Space) -> Any:
    """The inverse of ``pack``."""
    if not isinstance(space, spaces.Dict):
        return rows.astype(space.dtype).reshape(len(rows), *space.shape or ())
    keys = sorted(space)
    parts = np.split(rows, np.cumsum([math.prod(space[key].shape or ()) for key in keys])[:-1], 1)
    return {key: unpack(part, space[key]) for key, part in zip(keys, parts, strict=True)}
