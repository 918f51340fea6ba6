"""Which spaces are supported, and how a network's outputs become actions."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

SIMPLE_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Envs often write "no bound" as the largest float.
LARGEST_BOUND = 1e30


def check_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Refuse a space that no policy supports, naming the way out."""
    parts = observation_space.spaces.values() if isinstance(observation_space, spaces.Dict) else [observation_space]
    for part in parts:
        if not isinstance(part, SIMPLE_SPACES) or (isinstance(part, spaces.MultiDiscrete) and part.nvec.ndim != 1):
            raise ValueError(
                f"Unsupported observation space {observation_space}. CAMEO takes Box, Discrete, 1-D MultiDiscrete, "
                "MultiBinary, or a Dict of these. Wrap the env in gymnasium.wrappers.FlattenObservation."
            )
    if not isinstance(action_space, SIMPLE_SPACES):
        raise ValueError(
            f"Unsupported action space {action_space}. CAMEO takes Box, Discrete, MultiDiscrete or MultiBinary. "
            "Wrap the env in gymnasium.wrappers.TransformAction."
        )
    if isinstance(action_space, spaces.Box) and not np.issubdtype(action_space.dtype, np.floating):
        raise ValueError(f"Unsupported action space {action_space}: use MultiDiscrete for integer actions.")


def n_outputs(space: spaces.Space) -> int:
    """The width of the last layer: one output for each choice, bit or coordinate."""
    return spaces.flatdim(space)


def choices(space: spaces.Discrete | spaces.MultiDiscrete) -> tuple[list[int], np.ndarray]:
    """The number of choices in each part of a categorical space, and each part's first value."""
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).tolist(), np.ravel(space.start).astype(np.int64)


def squashing(space: spaces.Box, squash: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coordinates that go through tanh (those bounded on both sides), with their middles and half-widths."""
    low, high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
    squashed = (np.abs(low) < LARGEST_BOUND) & (np.abs(high) < LARGEST_BOUND) & squash
    low, high = np.where(squashed, low, -1), np.where(squashed, high, 1)
    return squashed, ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)


def action_decoder(space: spaces.Space, squash: bool) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a batch of last-layer outputs to the actions that ``predict`` gives."""
    assert space.shape is not None
    shape = (-1, *space.shape)
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return lambda outputs: outputs.argmax(1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, start = choices(space)
        parts = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
        return lambda outputs: (np.stack([outputs[:, part].argmax(1) for part in parts], 1) + start).reshape(shape)
    if isinstance(space, spaces.MultiBinary):
        return lambda outputs: (outputs > 0).astype(space.dtype).reshape(shape)
    assert isinstance(space, spaces.Box)
    return _box_decoder(space, squash)


def _box_decoder(space: spaces.Box, squash: bool) -> Callable[[np.ndarray], np.ndarray]:
    """Squashes, rescales and clips, but leaves out each step that cannot change an action in this space."""
    squashed, middle, half_width = squashing(space, squash)
    low, high, shape = space.low.ravel(), space.high.ravel(), (-1, *space.shape)
    any_squashed, all_squashed, scaled, shifted = squashed.any(), squashed.all(), any(half_width != 1), any(middle)
    inside = all(middle - half_width >= low) and all(middle + half_width <= high)
    clipped = not (all_squashed and inside and space.dtype == np.float32)
    # Broadcasting a scalar is faster than broadcasting a short row.
    middle, half_width, low, high = (np.array(c[0]) if all(c == c[0]) else c for c in (middle, half_width, low, high))

    def decode(outputs: np.ndarray) -> np.ndarray:
        actions = np.tanh(outputs) if any_squashed else outputs
        if scaled:
            actions = actions * half_width
        if shifted:
            actions = actions + middle
        if any_squashed and not all_squashed:
            actions = np.where(squashed, actions, outputs)
        if clipped:
            actions = np.minimum(np.maximum(actions, low), high)
        return actions if len(shape) == 2 else actions.reshape(shape)

    return decode


def sample_batch(space: spaces.Space) -> Any:
    """A few arbitrary observations, the same each time."""
    space = copy.deepcopy(space)
    space.seed(0)
    samples = [_tame_sample(space) for _ in range(8)]
    if isinstance(space, spaces.Dict):
        return {key: np.stack([sample[key] for sample in samples]) for key in space}
    return np.stack(samples)


def _tame_sample(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _tame_sample(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return space.np_random.normal(size=space.shape).astype(space.dtype)
    return space.sample()
