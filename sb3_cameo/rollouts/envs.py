"""What rollouts need from a VecEnv beyond stepping it."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn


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
    return env.unwrapped.get_attr(name, 0)[0] if env.unwrapped.has_attr(name) else None


def time_limit(env: VecEnv) -> int | None:
    """The episode length limit that the env declares."""
    return attribute(env, "_max_episode_steps") or getattr(attribute(env, "spec"), "max_episode_steps", None)


def can_reset_one(env: VecEnv) -> bool:
    """Whether one env can be reset in mid-episode while the others go on."""
    return isinstance(env.unwrapped, DummyVecEnv | SubprocVecEnv) and attribute(env, "allow_early_resets") is not False


def step_and_cut(env: VecEnv, actions: np.ndarray, cuts: list[int]) -> VecEnvStepReturn:
    """
    Step, then end the episodes of the envs in ``cuts`` as a time limit would, marking them ``info["cameo.cut"]``.

    The cut happens beneath every vector wrapper, so frame stacks, monitors and normalisers see an ordinary ending.
    """
    cutter = _Cutter(env.unwrapped, cuts)
    if not isinstance(env, VecEnvWrapper):
        env.step_async(actions)
        return cutter.step_wait()
    innermost = env
    while isinstance(innermost.venv, VecEnvWrapper):
        innermost = innermost.venv
    try:
        innermost.venv = cutter  # type: ignore[assignment]
        return env.step(actions)
    finally:
        innermost.venv = cutter.venv


class _Cutter:
    def __init__(self, venv: VecEnv, cuts: list[int]):
        self.venv, self.cuts = venv, cuts

    def __getattr__(self, name: str) -> Any:
        return getattr(self.venv, name)

    def step_wait(self) -> VecEnvStepReturn:
        result: Any = self.venv.step_wait()
        obs, _, dones, infos = result
        cuts = [index for index in self.cuts if not dones[index]]
        for index, (first, _) in zip(cuts, self.venv.env_method("reset", indices=cuts), strict=True):
            if isinstance(obs, dict):
                last: Any = {key: part[index].copy() for key, part in obs.items()}
                for key, part in obs.items():
                    part[index] = first[key]
            else:
                last, obs[index] = obs[index].copy(), first
            dones[index] = True
            infos[index].update({"terminal_observation": last, "TimeLimit.truncated": True, "cameo.cut": True})
        return result


class Fingerprint:
    """Tells whether someone stepped or reset an env since it was taken, which spoils the episodes under way."""

    def __init__(self, env: VecEnv):
        self._base = env.unwrapped
        self._reset_infos = list(self._base.reset_infos)
        self._values = list(self._plain_values())

    def matches(self) -> bool:
        """Whether the env is as it was left."""
        same_episodes = all(old is new for old, new in zip(self._reset_infos, self._base.reset_infos, strict=True))
        return same_episodes and self._values == list(self._plain_values())

    def _plain_values(self) -> Iterator[Any]:
        # Envs in this process can also be used directly, which the VecEnv does not notice.
        for env in self._base.envs if isinstance(self._base, DummyVecEnv) else []:
            while env is not None:
                for value in vars(env).values():
                    if isinstance(value, np.random.Generator):
                        yield str(value.bit_generator.state)
                    elif isinstance(value, np.ndarray):
                        yield value.flat[:256].tobytes()
                    elif isinstance(value, int | float | tuple | np.generic):
                        yield repr(value)
                env = env.env if isinstance(env, gym.Wrapper) else None
