"""What rollouts need from a VecEnv beyond stepping it."""

import re
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

MONITOR_HISTORY = 10_000


class BoundedMonitor(Monitor):
    """A Monitor that remembers the last ``MONITOR_HISTORY`` episodes, or up to twice that. SB3's keeps them all."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if len(self.episode_returns) >= 2 * MONITOR_HISTORY:
            for history in (self.episode_times, self.episode_lengths, self.episode_returns):
                del history[:-MONITOR_HISTORY]
        return super().reset(**kwargs)


class SingleVecEnv(DummyVecEnv):
    """A DummyVecEnv of one env that skips the deep copies, which cost more than a step of a simple env."""

    def __init__(self, env: gym.Env):
        super().__init__([lambda: env])
        self._dtype = env.observation_space.dtype

    def step_wait(self) -> VecEnvStepReturn:
        if self._dtype is None:
            return super().step_wait()
        obs, reward, terminated, truncated, info = self.envs[0].step(self.actions[0])
        done = bool(terminated or truncated)
        info = {**info, "TimeLimit.truncated": truncated and not terminated}
        if done:
            info["terminal_observation"] = np.array(obs)
            obs, self.reset_infos[0] = self.envs[0].reset()
        return np.array(obs, self._dtype)[None], np.array([reward], np.float64).ravel(), np.array([done]), [info]


def attribute(env: VecEnv, name: str) -> Any:
    """An attribute of the first env or of one of its wrappers, or None."""
    try:
        return env.unwrapped.get_attr(name, 0)[0] if env.unwrapped.has_attr(name) else None
    except NotImplementedError:
        return None


def time_limit(env: VecEnv) -> int | None:
    """The episode length limit that the env declares."""
    if limit := attribute(env, "_max_episode_steps"):
        return limit
    # The registered limit does not hold for a worker's env that has no TimeLimit.
    return None if isinstance(env.unwrapped, SubprocVecEnv) else getattr(_spec(env), "max_episode_steps", None)


def reward_threshold(env: VecEnv) -> float | None:
    """The return at which the env counts as solved."""
    return getattr(_spec(env), "reward_threshold", None)


def _spec(env: VecEnv) -> Any:
    if not isinstance(env.unwrapped, SubprocVecEnv):
        return attribute(env, "spec")
    # A spec holds its wrappers' arguments, and a worker dies if asked to send a lambda. An env's text ends in its id.
    match = re.search(r"<([^<>]+)>+$", env.unwrapped.env_method("__str__", indices=0)[0])
    return gym.registry.get(match[1]) if match else None


def resynchronize(env: VecEnv) -> None:
    """Discard the replies that worker processes still owe after an interrupt."""
    if not isinstance(base := env.unwrapped, SubprocVecEnv):
        return
    try:
        for remote in base.remotes:
            remote.send(("get_spaces", None))
            while not (isinstance(reply := remote.recv(), tuple) and reply and isinstance(reply[0], gym.Space)):
                pass
    except (EOFError, OSError) as error:
        raise RuntimeError(
            "The SubprocVecEnv's workers have exited, as they do after close(), Ctrl-C or an error in an env. "
            "The model is intact: pass it a new env with set_env()."
        ) from error
    base.waiting = False
