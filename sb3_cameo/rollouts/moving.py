"""Keeps statistics that move during a step out of the scores, and bad values out of those statistics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_cameo.rollouts.envs import attribute, in_subprocesses, layers_of
from sb3_cameo.rollouts.normalization import statistics
from sb3_cameo.rollouts.stacks import wrappers_of

# An observation this many times the size of those before it is left out of the statistics.
OUTLIER = 1e8
# Statistics with a mean of this size began with such an observation.
ABSURD = 1e15


class VecNormalizers:
    """Every ``VecNormalize`` of an env."""

    def __init__(self, env: VecEnv | None):
        self.wrappers = [wrapper for wrapper in wrappers_of(env) if isinstance(wrapper, VecNormalize)]

    def step[T](self, step: Callable[..., T], *arguments: Any) -> T:
        """Take a step in which no reward is normalised, so that the wrappers outside work on raw ones."""
        switches = [wrapper.norm_reward for wrapper in self.wrappers]
        moving = [
            (wrapper, key, rms, rms.copy())
            for wrapper in self.wrappers
            if wrapper.training
            for key, rms in statistics(wrapper).items()
        ]
        try:
            for wrapper in self.wrappers:
                wrapper.norm_reward = False
            result = step(*arguments)
        finally:
            for wrapper, switch in zip(self.wrappers, switches, strict=True):
                wrapper.norm_reward = switch
        for wrapper, key, rms, before in moving:
            batch = wrapper.old_obs[key] if isinstance(wrapper.old_obs, dict) else wrapper.old_obs
            usual = 1 + np.abs(before.mean) + np.sqrt(before.var)
            if before.count >= 1 and (np.abs(batch) > OUTLIER * usual).any():
                vars(rms).update(vars(before))
        return result

    def repair(self) -> None:
        """Start again any statistics that a NaN, infinite or absurd value has spoiled."""
        for wrapper in self.wrappers:
            for rms in (wrapper.ret_rms, *statistics(wrapper).values()):
                absurd = wrapper.training and np.abs(rms.mean).max() > ABSURD
                if absurd or not np.isfinite([rms.mean, rms.var]).all():
                    vars(rms).update(vars(RunningMeanStd(shape=np.shape(rms.mean))))


class GymNormalizers:
    """
    Refuses Gymnasium's normalisers unless they are frozen.

    Each env has statistics of its own, in any process, so there is no one set of them to freeze and save.
    """

    def __init__(self, env: VecEnv):
        self._env, self._counts = env, list[float]()
        switches = [getattr(layer, "update_running_mean", False) for layer in layers_of(env)]
        if any(switches) or attribute(env, "update_running_mean") is True:
            self._refuse()
        if in_subprocesses(env):
            self._counts = self._read_counts()

    def check_after_steps(self) -> None:
        """In a subprocess only the outermost wrapper's switch can be read: see, once, whether another has moved."""
        if self._counts and self._counts != self._read_counts():
            self._refuse()
        self._counts = []

    def _read_counts(self) -> list[float]:
        return [rms.count for name in ("obs_rms", "return_rms") if (rms := attribute(self._env, name)) is not None]

    @staticmethod
    def _refuse() -> None:
        raise ValueError(
            "The env has Gymnasium's NormalizeObservation or NormalizeReward, whose moving statistics would change a "
            "policy's return after it is measured. Remove the wrapper, since CAMEO standardises observations itself; "
            "or use SB3's VecNormalize; or set the wrapper's update_running_mean to False."
        )
