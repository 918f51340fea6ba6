"""The names and units of an env's observations and actions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_cameo.policies.spaces import choices
from sb3_cameo.rollouts.normalization import Normalizer, statistics

#: One name for each coordinate, or for each value of a Discrete space. For a Dict space, a dict of these by key.
Names = Sequence[str] | Mapping[str, Any] | None


class Column(NamedTuple):
    """
    A coordinate of a flattened space.

    :param flag: Whether it is 0 or 1
    :param shift: With ``scale``, what turns its values into the env's own units
    """

    name: str
    flag: bool
    shift: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True)
class Glossary:
    """One column for each coordinate of a flattened observation, and of a flattened action."""

    observation_space: spaces.Space
    action_space: spaces.Space
    observations: list[Column]
    actions: list[Column]

    @classmethod
    def of(
        cls,
        source: Any,
        observation_names: Names = None,
        action_names: Names = None,
        normalizer: Normalizer | None = None,
    ) -> Glossary:
        """
        Check the user's names, and make up those that are missing.

        :param source: Anything with the two spaces
        :param normalizer: What the observations have been through
        """
        seen, done = source.observation_space, source.action_space
        parts = {"": (seen, observation_names)}
        if isinstance(seen, spaces.Dict):
            given: Any = {} if observation_names is None else observation_names
            if not isinstance(given, Mapping) or not set(given) <= set(seen):
                raise ValueError(f"observation_names must be a dict with keys among {list(seen)}; got {given!r}")
            parts = {key: (part, given.get(key)) for key, part in seen.items()}
        observations = []
        for key, (part, names) in parts.items():
            argument = f"observation_names[{key!r}]" if key else "observation_names"
            stem = key or ("state" if isinstance(part, spaces.Discrete) else "observation")
            observations += _in_raw_units(_columns(part, names, stem, argument), normalizer, key)
        return cls(seen, done, observations, _columns(done, action_names, "action", "action_names"))

    @property
    def tabular(self) -> bool:
        """Whether an observation is the index of a state, and each column a state."""
        return isinstance(self.observation_space, spaces.Discrete)

    def raw(self, observations: np.ndarray) -> np.ndarray:
        """An episode's observations as rows, in the env's own units."""
        rows = observations.reshape(len(observations), -1).astype(np.float64)
        if self.tabular:
            return rows
        return rows * [column.scale for column in self.observations] + [column.shift for column in self.observations]

    def flat_actions(self, actions: np.ndarray) -> np.ndarray:
        """An episode's actions, with one number for each column."""
        rows, space = actions.reshape(len(actions), -1), self.action_space
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return rows.astype(np.float64)
        parts = zip(rows.T, *choices(space), strict=True)
        return np.hstack([part[:, None] == start + np.arange(size) for part, size, start in parts], dtype=np.float64)


def _columns(space: Any, names: Any, stem: str, argument: str) -> list[Column]:
    single = isinstance(space, spaces.Discrete)
    size = int(space.n) if single else math.prod(space.shape)
    if names is None and single:
        names = [f"{stem} {space.start + index}" for index in range(size)]
    elif names is None:
        names = [stem] if size == 1 else [f"{stem}[{index}]" for index in range(size)]
    elif not (isinstance(names, list | tuple) and len(names) == size and all(isinstance(n, str) and n for n in names)):
        each = "value" if single else "coordinate"
        raise ValueError(f"{argument} must be a list of {size} names, one for each {each} of {space}; got {names!r}")
    if not isinstance(space, spaces.MultiDiscrete):
        return [Column(name, not isinstance(space, spaces.Box)) for name in names]
    parts = zip(names, *choices(space), strict=True)
    return [Column(f"{name} = {start + index}", True) for name, n, start in parts for index in range(n)]


def _in_raw_units(columns: list[Column], normalizer: Normalizer | None, key: str) -> list[Column]:
    if normalizer is None or (rms := statistics(normalizer.wrapper).get(key)) is None:
        return columns
    if normalizer.obstacles or rms.mean.ndim > 2:
        return [column._replace(name=f"normalised {column.name}") for column in columns]
    units = zip(columns, rms.mean.flat, np.sqrt(rms.var + normalizer.wrapper.epsilon).flat, strict=True)
    return [column._replace(shift=float(shift), scale=float(scale)) for column, shift, scale in units]
