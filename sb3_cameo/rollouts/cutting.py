"""Ends one env's episode while the others go on."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_cameo.rollouts.envs import attribute
from sb3_cameo.rollouts.infos import put, take
from sb3_cameo.rollouts.vector import GymVecEnv


def can_reset_one(env: VecEnv) -> bool:
    """Whether one env can be reset in mid-episode while the others go on."""
    base = env.unwrapped
    able = base.can_reset_one if isinstance(base, GymVecEnv) else isinstance(base, DummyVecEnv | SubprocVecEnv)
    return able and attribute(env, "allow_early_resets") is not False


class Cutter:
    """
    Ends episodes as a time limit would, marking them ``info["cameo.cut"]``.

    The cut happens beneath every vector wrapper, so frame stacks, monitors and normalisers see an ordinary ending.

    :param env: Envs for which ``can_reset_one`` holds
    """

    def __init__(self, env: VecEnv):
        self._env, self._base = env, env.unwrapped
        self._innermost: Any = None
        while isinstance(env, VecEnvWrapper):
            self._innermost, env = env, env.venv
        monitored = all(self._base.env_is_wrapped(Monitor))
        self._monitor_start: float | None = attribute(env, "t_start") if monitored else None

    def step(self, actions: np.ndarray, cuts: list[int]) -> VecEnvStepReturn:
        """Step every env, then end the episodes of those in ``cuts``."""
        if isinstance(self._base, GymVecEnv):
            self._base.cuts = cuts
            return self._env.step(actions)
        if self._innermost is None:
            return self._cut(self._base.step(actions), cuts)

        def step_wait() -> VecEnvStepReturn:
            # Done here as well, so that no single interrupt can leave the stand-in in place.
            self._innermost.venv = self._base
            return self._cut(self._base.step_wait(), cuts)

        try:
            self._innermost.venv = _StandIn(self._base, step_wait)
            return self._env.step(actions)
        finally:
            self._innermost.venv = self._base

    def mark(self, infos: list[dict[str, Any]], cuts: list[int]) -> None:
        """Describe the cuts in ``infos``, before the envs are reset."""
        for index in cuts:
            infos[index].update({"TimeLimit.truncated": True, "cameo.cut": True})
        if self._monitor_start is not None:
            # Callbacks written for PPO read a Monitor's summary at every ending.
            for index, rewards in zip(cuts, self._base.get_attr("rewards", cuts), strict=True):
                infos[index]["episode"] = {"r": sum(rewards), "l": len(rewards), "t": time.time() - self._monitor_start}

    def _cut(self, result: Any, cuts: list[int]) -> VecEnvStepReturn:
        obs, _, dones, infos = result
        self.mark(infos, cuts := [index for index in cuts if not dones[index]])
        for index, (first, _) in zip(cuts, self._base.env_method("reset", indices=cuts), strict=True):
            infos[index]["terminal_observation"], dones[index] = take(obs, index), True
            put(obs, index, first)
        return result


class _StandIn:
    def __init__(self, venv: VecEnv, step_wait: Callable[[], VecEnvStepReturn]):
        self.venv, self.step_wait = venv, step_wait

    def __getattr__(self, name: str) -> Any:
        return getattr(self.venv, name)
