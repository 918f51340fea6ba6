"""Notices when someone else has stepped or reset the envs, which spoils the episodes under way."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_cameo.rollouts.envs import layers_of
from sb3_cameo.rollouts.stacks import base_of
from sb3_cameo.rollouts.vector import GymVecEnv


class Fingerprint:
    """A thorough check, for use between calls of ``learn()``."""

    def __init__(self, env: VecEnv):
        self._env, self._base = env, base_of(env)
        self._objects, self._values = list(self._replaced_objects()), list(self._plain_values())

    def matches(self) -> bool:
        """Whether the env is as it was left."""
        same_objects = list(map(id, self._objects)) == list(map(id, self._replaced_objects()))
        return same_objects and self._values == list(self._plain_values())

    def _replaced_objects(self) -> Iterator[Any]:
        if not isinstance(self._base, GymVecEnv):
            yield from getattr(self._base, "reset_infos", ())
        if not isinstance(self._base, DummyVecEnv | SubprocVecEnv):
            # EnvPool keeps its state out of sight, but replaces one of its arrays at each step or reset. So do most
            # VecEnvs, if only the actions.
            holder = self._base.env.unwrapped if isinstance(self._base, GymVecEnv) else self._base
            yield from (value for value in vars(holder).values() if isinstance(value, np.ndarray))

    def _plain_values(self) -> Iterator[Any]:
        for layer in layers_of(self._env):
            for value in vars(layer).values():
                if isinstance(value, np.random.Generator):
                    yield str(value.bit_generator.state)
                elif isinstance(value, np.ndarray):
                    yield value.flat[:256].tobytes()
                elif isinstance(value, int | float | tuple | np.generic):
                    yield repr(value)


class Watcher:
    """
    A check quick enough to put around every callback. It sees resets of the VecEnv, and a TimeLimit's clock.

    :param env: The env, or None if nothing that a callback does can spoil an episode
    """

    def __init__(self, env: VecEnv | None):
        self.watch(env)

    def watch(self, env: VecEnv | None) -> None:
        """Turn to this env, and ``mark``."""
        self._base = None if env is None else base_of(env)
        layers = () if env is None else layers_of(env)
        self._clock: Any = next((vars(layer) for layer in layers if "_elapsed_steps" in vars(layer)), {})
        self.mark()

    def mark(self) -> None:
        """Take the env's present state as the right one."""
        self._reset_info, self._time = self._read_reset_info(), self._clock.get("_elapsed_steps")

    def disturbed(self) -> bool:
        """Whether the env has been used since ``mark``."""
        return self._read_reset_info() is not self._reset_info or self._clock.get("_elapsed_steps") != self._time

    def _read_reset_info(self) -> Any:
        return infos[0] if (infos := getattr(self._base, "reset_infos", None)) else None
