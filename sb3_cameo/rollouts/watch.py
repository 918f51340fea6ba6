"""Notices when someone else has stepped or reset the envs, which spoils the episodes under way."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_cameo.rollouts.vector import GymVecEnv


class Fingerprint:
    """A thorough check, for use between calls of ``learn()``."""

    def __init__(self, env: VecEnv):
        self._base = env.unwrapped
        self._objects, self._values = list(self._replaced_objects()), list(self._plain_values())

    def matches(self) -> bool:
        """Whether the env is as it was left."""
        same_objects = list(map(id, self._objects)) == list(map(id, self._replaced_objects()))
        return same_objects and self._values == list(self._plain_values())

    def _replaced_objects(self) -> Iterator[Any]:
        if not isinstance(self._base, GymVecEnv):
            yield from self._base.reset_infos
            return
        # EnvPool keeps its state out of sight, but replaces one of its arrays at each step or reset.
        yield from (value for value in vars(self._base.env.unwrapped).values() if isinstance(value, np.ndarray))

    def _plain_values(self) -> Iterator[Any]:
        for layer in _layers(self._base):
            for value in vars(layer).values():
                if isinstance(value, np.random.Generator):
                    yield str(value.bit_generator.state)
                elif isinstance(value, np.ndarray):
                    yield value.flat[:256].tobytes()
                elif isinstance(value, int | float | tuple | np.generic):
                    yield repr(value)


class Tripwire:
    """
    A check quick enough to put around every callback. It sees resets of the VecEnv, and a TimeLimit's clock.

    :param env: The env, or None if nothing that a callback does can spoil an episode
    """

    def __init__(self, env: VecEnv | None):
        self.watch(env)

    def watch(self, env: VecEnv | None) -> None:
        """Turn to this env, and ``arm``."""
        self._base: Any = SimpleNamespace(reset_infos=[None]) if env is None else env.unwrapped
        self._clock: Any = next((vars(layer) for layer in _layers(self._base) if "_elapsed_steps" in vars(layer)), {})
        self.arm()

    def arm(self) -> None:
        """Take the env's present state as the right one."""
        self._reset_info, self._time = self._base.reset_infos[0], self._clock.get("_elapsed_steps")

    def tripped(self) -> bool:
        """Whether the env has been used since ``arm``."""
        return self._base.reset_infos[0] is not self._reset_info or self._clock.get("_elapsed_steps") != self._time


def _layers(base: Any) -> Iterator[Any]:
    """The envs in this process and their wrappers. They can be used directly, which the VecEnv does not notice."""
    envs = base.envs if isinstance(base, DummyVecEnv) else []
    if isinstance(base, GymVecEnv):
        yield from (base, *base.layers())
        envs = inner.envs if isinstance(inner := base.env.unwrapped, gym.vector.SyncVectorEnv) else []
    for env in envs:
        yield env
        while isinstance(env, gym.Wrapper):
            yield (env := env.env)
