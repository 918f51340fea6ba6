"""Looks at the env itself while policies run: its pictures, or a position that is not in its observations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_cameo.analysis.profiles import Profiler
from sb3_cameo.rollouts.stacks import base_of

#: A function from the env, without its wrappers, to two coordinates.
Position = Callable[[Any], Any]


class Sight(NamedTuple):
    """What was seen after so many steps, which had earned ``total``."""

    seen: Any
    step: int
    total: float


class _Watcher(gym.Wrapper):
    """Watches the first episode. A VecEnv would reset the env before its last state could be seen."""

    def __init__(self, env: gym.Env, look: Callable[[gym.Env], Any], stride: int):
        super().__init__(env)
        self.look, self.stride, self.steps, self.total, self.over = look, stride, 0, 0.0, False
        self.sights: list[Sight] = []

    def reset(self, **kwargs: Any) -> Any:
        self.over = self.steps > 0
        if self.over and self.sights[-1].step < self.steps:
            self.sights.append(self._sight())
        result = self.env.reset(**kwargs)
        if not self.over:
            self.sights = [self._sight()]
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not self.over:
            self.steps, self.total = self.steps + 1, self.total + float(result[1])
            if result[2] or result[3] or self.steps % self.stride == 0:
                self.sights.append(self._sight())
        return result

    def _sight(self) -> Sight:
        return Sight(self.look(self.env), self.steps, self.total)


def first_env(env: VecEnv) -> gym.Env | None:
    """The first of the envs, if it is in this process."""
    return base.envs[0] if isinstance(base := base_of(env), DummyVecEnv) else None


def watch(profiler: Profiler, index: int, seed: int, look: Callable[[gym.Env], Any], stride: int = 1) -> list[Sight]:
    """Run one episode of a policy from this seed, and ``look`` at the env at its start, its end and every few steps."""
    if (env := first_env(profiler.env)) is None:
        raise ValueError(f"This needs an env id, a Gymnasium env or a DummyVecEnv; got {base_of(profiler.env)!r}")
    envs = base_of(profiler.env).envs
    envs[0] = watcher = _Watcher(env, look, stride)
    try:
        profiler.play_from(index, seed)
    finally:
        envs[0] = env
    return watcher.sights


def trace(profiler: Profiler, index: int, seed: int, position: Position) -> tuple[np.ndarray, float]:
    """The positions along one episode, and its return."""
    if not callable(position):
        raise ValueError(f"position must be a function of the env, such as lambda env: env.agent_pos; got {position!r}")

    def look(env: gym.Env) -> np.ndarray:
        point = np.array(position(env.unwrapped))
        if point.shape != (2,) or point.dtype.kind not in "iuf" or not np.isfinite(point).all():
            raise ValueError(f"position must return two finite numbers; got {point!r}")
        return point

    sights = watch(profiler, index, seed, look)
    return np.array([sight.seen for sight in sights]), sights[-1].total
