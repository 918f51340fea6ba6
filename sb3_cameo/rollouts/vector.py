"""A Gymnasium vector env as an SB3 VecEnv."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_cameo.rollouts.gathering import add_info
from sb3_cameo.rollouts.infos import VectorInfos, put, stack, take

# A wrapper that inherits its `reset` from here keeps nothing from one step of an episode to the next.
STATELESS_RESETS = (gym.vector.VectorWrapper.reset, gym.vector.VectorObservationWrapper.reset)
REPEATS = (
    "A wrapper steps the vector env several times for each of its own steps, and the env cannot reset one episode "
    "alone, so episodes would run into each other. Wrap each env instead, as with gymnasium.wrappers.RepeatAction."
)


class GymVecEnv(VecEnv):
    """
    Presents a ``gymnasium.vector.VectorEnv`` to SB3, and adds a Monitor's ``info["episode"]``.

    Under next-step autoreset an ending returns the last observation. The step after it only resets that env: its
    action is ignored, its reward is 0, and it has ``info["cameo.reset"]``. The other modes follow SB3's convention.

    :param env: The vector env, in any autoreset mode
    """

    def __init__(self, env: VectorEnv):
        self.env = env
        self._base: Any = env.unwrapped
        self.mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        #: EnvPool's settings, or None for any other env.
        self.pool_config: dict[str, Any] | None = _pool_config(self._base)
        #: Whether it steps ordinary envs, one by one.
        self.has_separate_envs = isinstance(self._base, SyncVectorEnv | AsyncVectorEnv)
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        #: The envs that the next step will only reset, and their number.
        self.resting = self._nobody = np.zeros(self.num_envs, bool)
        self.n_resting = 0
        #: The envs whose episodes must end with the next step. See ``can_reset_one``.
        self.cuts: list[int] = []
        #: Whether to reset each env as its episode ends, whatever the mode. It takes ``can_reset_one``.
        self.resets_at_once = self.mode is AutoresetMode.DISABLED
        # What the last step or reset returned, if wrappers may make ``final_obs`` useless.
        self._previous: Any = None
        #: The infos of the last step or reset, whatever SB3's wrappers have made of them.
        self.last_infos = VectorInfos({}, self._nobody, self._nobody)
        self._returns, self._starts = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self.n_steps, self.t_start = 0, time.time()

    def layers(self) -> Iterator[VectorEnv]:
        """The vector wrappers, outermost first, and then the env itself."""
        env = self.env
        while isinstance(env, gym.vector.VectorWrapper):
            yield env
            env = env.env
        yield env

    @property
    def can_reset_one(self) -> bool:
        """Whether ``reset_mask`` works. Most native vector envs ignore it and reset every env."""
        if self.mode is AutoresetMode.DISABLED:
            return True
        *wrappers, _ = self.layers()
        if self.pool_config is not None:
            # It returns only the rows that it resets, which a wrapper does not expect.
            return not wrappers
        return self.has_separate_envs and all(type(wrapper).reset in STATELESS_RESETS for wrapper in wrappers)

    @property
    def rests(self) -> bool:
        """Whether the step after an ending only resets that env."""
        return self.mode is AutoresetMode.NEXT_STEP and not self.resets_at_once

    def reset(self) -> Any:
        # EnvPool is seeded once, when it is made.
        seed = self._seeds[0] if self.pool_config is None else None
        observations, infos = self._call(self.env.reset, seed=seed, options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self.resting, self.n_resting, self.cuts = self._nobody, 0, []
        self._returns[:], self._starts[:] = 0, self.n_steps
        self.reset_infos = self.last_infos = VectorInfos(infos, self._nobody, self._nobody)  # type: ignore[assignment]
        return self._remember(_as_numpy(observations))

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, raw = self._call(self.env.step, self._actions)
        observations, rewards = _as_numpy(observations), np.array(rewards, np.float64)
        dones = np.logical_or(terminated, truncated)
        self.last_infos = infos = VectorInfos(raw, np.greater(truncated, terminated), self.resting)
        if self.n_resting:
            # A reward wrapper may have shifted it.
            rewards[self.resting] = 0
            self.resting, self.n_resting = self._nobody, 0
        self._returns += rewards
        self.n_steps += 1
        cut = self._nobody
        if self.cuts:
            cut = np.zeros(self.num_envs, bool)
            cut[self.cuts], self.cuts = ~dones[self.cuts], []
            dones |= cut
            infos.truncated |= cut
        if len(ended := dones.nonzero()[0]):
            observations = self._end(observations, dones, ended, cut, infos)
        return self._remember(observations), rewards, dones, infos

    def _call(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        """Step or reset through the wrappers, while the env beneath keeps its infos whole and counts its steps."""
        base, n_steps = self._base, 0

        def step(actions: Any) -> Any:
            nonlocal n_steps
            n_steps += 1
            return own_step(actions)

        stand_ins: dict[str, Any] = {"_add_info": partial(add_info, base)} if self.has_separate_envs else {}
        if self.env is not base:
            own_step, stand_ins["step"] = base.step, step
        if not stand_ins:
            return method(*args, **kwargs)
        replaced = {name: vars(base)[name] for name in stand_ins.keys() & vars(base).keys()}
        try:
            vars(base).update(stand_ins)
            result = method(*args, **kwargs)
        finally:
            for name in stand_ins:
                vars(base).pop(name, None)
            vars(base).update(replaced)
        if n_steps > 1 and not self.resets_at_once:
            # The env's own reset comes between two of these steps, so that one episode's action goes to the next.
            if not self.can_reset_one:
                raise ValueError(REPEATS)
            self.resets_at_once = True
        return result

    def _remember(self, observations: Any) -> Any:
        if self.mode is AutoresetMode.SAME_STEP and self.env is not self._base:
            self._previous = take(observations, np.arange(self.num_envs))
        return observations

    def _final_observations(self, infos: VectorInfos, rows: np.ndarray) -> Any:
        """These envs' ``final_obs``; or the observations before, if a wrapper drops it or does not transform it."""
        raw, transforms = infos.raw, gym.wrappers.vector.VectorizeTransformObservation
        bypassed = any(
            isinstance(layer, gym.vector.VectorObservationWrapper) and not isinstance(layer, transforms)
            for layer in self.layers()
        )
        try:
            finals = [raw[i]["final_obs"] if isinstance(raw, list) else raw["final_obs"][i] for i in rows.tolist()]
            if not bypassed and all(final is not None for final in finals):
                return stack(finals, infos.last)
        except KeyError, IndexError, ValueError:
            if self._previous is None:
                raise
        return take(self._previous, rows)

    def _end(self, observations: Any, dones: np.ndarray, ended: np.ndarray, cut: np.ndarray, infos: VectorInfos) -> Any:
        """Describe the endings in ``infos``, and reset the envs that will not reset themselves."""
        infos.ended, infos.cut, infos.last = ended, cut[ended], take(observations, ended)
        infos.returns, infos.lengths = self._returns[ended], self.n_steps - self._starts[ended]
        infos.time = time.time() - self.t_start
        if self.rests:
            self.resting = dones ^ cut
            self.n_resting = int(np.count_nonzero(self.resting))
        elif self.mode is AutoresetMode.SAME_STEP and len(own := ended[~infos.cut]):
            put(infos.last, ~infos.cut, self._final_observations(infos, own))
        self._returns[ended], self._starts[ended] = 0, self.n_steps + self.resting[ended]
        mask = dones if self.resets_at_once else cut
        if mask is self._nobody or not len(rows := mask.nonzero()[0]):
            return observations
        # The copy keeps the step's observations safe from an env that reuses its buffer.
        observations = take(observations, np.arange(self.num_envs))
        first, raw = self._call(self.env.reset, options={"reset_mask": mask.copy()})
        places = rows if self.pool_config is None else np.arange(len(rows))
        put(observations, rows, take(_as_numpy(first), places))
        infos.reset = raw, rows, places
        return observations

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        frames: Any = self.env.render()
        return [None] * self.num_envs if frames is None else list(frames)

    def has_attr(self, attr_name: str) -> bool:
        return self._in_each_env(attr_name) or any(hasattr(layer, attr_name) for layer in self.layers())

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Each env's attribute, or the vector env's own where it has no separate envs."""
        if not self._in_each_env(attr_name):
            return [getattr(self._owner(attr_name), attr_name)] * len(list(self._get_indices(indices)))
        # Gymnasium's own get_attr would call a method.
        values = self._base.call("get_wrapper_attr", attr_name)
        return [values[index] for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._check_all(indices)
        if self.has_separate_envs:
            self._base.set_attr(attr_name, [value] * self.num_envs)
        else:
            setattr(self._owner(attr_name), attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        self._check_all(indices)
        if self._in_each_env(method_name):
            return list(self._base.call(method_name, *args, **kwargs))
        return [getattr(self._owner(method_name), method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        envs = self._base.envs if isinstance(self._base, SyncVectorEnv) else None
        return [
            wrapper_class is Monitor or (envs is not None and is_wrapped(envs[index], wrapper_class))
            for index in self._get_indices(indices)
        ]

    def _in_each_env(self, name: str) -> bool:
        # An AsyncVectorEnv's worker dies if it is asked for what it does not have.
        return self.has_separate_envs and all(self._base.call("has_wrapper_attr", name))

    def _owner(self, name: str) -> VectorEnv:
        return next((layer for layer in self.layers() if hasattr(layer, name)), self._base)

    def _check_all(self, indices: VecEnvIndices) -> None:
        if sorted(self._get_indices(indices)) != list(range(self.num_envs)):
            raise NotImplementedError("A Gymnasium vector env acts on all of its envs at once: leave out indices.")


def _pool_config(env: Any) -> dict[str, Any] | None:
    if not any(kind.__module__.startswith("envpool.") for kind in type(env).__mro__):
        return None
    if env.is_async or env.config["max_num_players"] > 1:
        raise ValueError("CAMEO needs a synchronous EnvPool with one player: leave out batch_size and max_num_players.")
    return env.config


def _as_numpy(batch: Any) -> Any:
    return {key: np.asarray(part) for key, part in batch.items()} if isinstance(batch, dict) else np.asarray(batch)
