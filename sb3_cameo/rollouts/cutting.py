"""Ends one env's episode while the others go on."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_cameo.rollouts.envs import SingleVecEnv, attribute
from sb3_cameo.rollouts.infos import put, take
from sb3_cameo.rollouts.stacks import base_of, is_stock, wrappers_of
from sb3_cameo.rollouts.vector import GymVecEnv


def can_reset_one(env: VecEnv) -> bool:
    """Whether one env can be reset in mid-episode while the others go on."""
    base = base_of(env)
    if isinstance(base, GymVecEnv):
        able = base.can_reset_one
    else:
        able = isinstance(base, DummyVecEnv | SubprocVecEnv) and (type(base) is SingleVecEnv or is_stock(base))
    # Another wrapper may step several times for each of its own steps, and so lose a cut or run on past it.
    return able and all(map(is_stock, wrappers_of(env))) and attribute(env, "allow_early_resets") is not False


class Cutter:
    """
    Ends episodes as a time limit would, marking them ``info["cameo.cut"]``.

    The cut happens beneath every vector wrapper, so frame stacks, monitors and normalisers see an ordinary ending.

    :param env: Envs for which ``can_reset_one`` holds
    """

    def __init__(self, env: VecEnv):
        self._env, self._base, wrappers = env, base_of(env), wrappers_of(env)
        self._innermost: Any = wrappers[-1] if wrappers else None
        # A VecMonitor reads these at every ending, and an env may give them only at its own.
        self._required = [key for each in wrappers if isinstance(each, VecMonitor) for key in each.info_keywords]
        self._keywords = attribute(env, "info_keywords") or ()
        monitored = all(self._base.env_is_wrapped(Monitor))
        self._monitor_start: float | None = attribute(env, "t_start") if monitored else None

    def step(self, actions: np.ndarray, cuts: list[int]) -> VecEnvStepReturn:
        """Step every env, then end the episodes of those in ``cuts``."""
        if isinstance(self._base, GymVecEnv):
            self._base.cuts = cuts
        if self._innermost is None:
            return self._cut(self._base.step(actions), cuts)
        lent: list[tuple[int, str]] = []

        def step_wait() -> VecEnvStepReturn:
            # Done here as well, so that no single interrupt can leave the stand-in in place.
            self._innermost.venv = self._base
            *_, infos = result = self._cut(self._base.step_wait(), cuts)
            lent.extend((index, key) for key in self._required for index in cuts if key not in infos[index])
            for index, key in lent:
                infos[index][key] = math.nan
            return result

        try:
            self._innermost.venv = _StandIn(self._base, step_wait)
            *_, infos = result = self._env.step(actions)
        finally:
            self._innermost.venv = self._base
        for index, key in lent:
            infos[index].pop(key, None)
        return result

    def mark(self, infos: list[dict[str, Any]], cuts: list[int]) -> None:
        """Describe the cuts in ``infos``, before the envs are reset."""
        for index in cuts:
            infos[index].update({"TimeLimit.truncated": True, "cameo.cut": True})
        if self._monitor_start is not None:
            # Callbacks written for PPO read a Monitor's summary at every ending.
            for index, rewards in zip(cuts, self._base.get_attr("rewards", cuts), strict=True):
                infos[index]["episode"] = {"r": sum(rewards), "l": len(rewards), "t": time.time() - self._monitor_start}
                infos[index]["episode"] |= {key: infos[index].get(key, math.nan) for key in self._keywords}

    def _cut(self, result: Any, cuts: list[int]) -> VecEnvStepReturn:
        if isinstance(self._base, GymVecEnv):
            return result
        obs, _, dones, infos = result
        self.mark(infos, cuts := [index for index in cuts if not dones[index]])
        reset_infos = self._base.reset_infos = list(self._base.reset_infos)
        for index, (first, info) in zip(cuts, self._base.env_method("reset", indices=cuts), strict=True):
            infos[index]["terminal_observation"], dones[index] = take(obs, index), True
            put(obs, index, first)
            reset_infos[index] = info
        return result


class _StandIn:
    def __init__(self, venv: VecEnv, step_wait: Callable[[], VecEnvStepReturn]):
        self.venv, self.step_wait = venv, step_wait

    def __getattr__(self, name: str) -> Any:
        return getattr(self.venv, name)
