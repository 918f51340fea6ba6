"""Notices when someone else has stepped or reset the envs, which spoils the episodes under way."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


class Fingerprint:
    """A thorough check, for use between calls of ``learn()``."""

    def __init__(self, env: VecEnv):
        self._base = env.unwrapped
        self._reset_infos = list(self._base.reset_infos)
        self._values = list(self._plain_values())

    def matches(self) -> bool:
        """Whether the env is as it was left."""
        same_episodes = all(old is new for old, new in zip(self._reset_infos, self._base.reset_infos, strict=True))
        return same_episodes and self._values == list(self._plain_values())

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
    """A check quick enough to put around every callback. It sees resets of the VecEnv, and a TimeLimit's clock."""

    def __init__(self, env: VecEnv):
        self.watch(env)

    def watch(self, env: VecEnv) -> None:
        """Turn to this env, and ``arm``."""
        self._base = env.unwrapped
        self._clock = next((vars(layer) for layer in _layers(self._base) if "_elapsed_steps" in vars(layer)), {})
        self.arm()

    def arm(self) -> None:
        """Take the env's present state as the right one."""
        self._reset_info, self._time = self._base.reset_infos[0], self._clock.get("_elapsed_steps")

    def tripped(self) -> bool:
        """Whether the env has been used since ``arm``."""
        return self._base.reset_infos[0] is not self._reset_info or self._clock.get("_elapsed_steps") != self._time


def _layers(base: VecEnv) -> Iterator[gym.Env]:
    """The envs in this process and their wrappers. They can be used directly, which the VecEnv does not notice."""
    for env in base.envs if isinstance(base, DummyVecEnv) else []:
        yield env
        while isinstance(env, gym.Wrapper):
            yield (env := env.env)
