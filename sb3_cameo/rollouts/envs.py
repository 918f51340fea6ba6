"""Wraps any env as a VecEnv, and finds what rollouts need from it beyond stepping it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv
from gymnasium.vector.async_vector_env import AsyncState
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import CloudpickleWrapper, VecEnvStepReturn

from sb3_cameo.policies.spaces import check_spaces
from sb3_cameo.rollouts.stacks import DetachedWrapper, base_of, wrappers_of
from sb3_cameo.rollouts.vector import GymVecEnv

#: An env of any kind, or its id, or a function that makes one.
AnyEnv = gym.Env | VecEnv | VectorEnv | str | Callable[[], Any]
MONITOR_HISTORY = 10_000
# EnvPool's way to say that there is no time limit.
NO_LIMIT = 2**31 - 1
# An id gets this many envs, which share each forward pass, if one of these packages defines it. Copies of any other
# env may share a simulator, a port or a robot.
ID_WIDTH, SELF_CONTAINED = 8, ("gymnasium.envs.", "sb3_cameo.envs.")
#: How to make more of each VecEnv that came from an id or a factory.
FACTORIES: WeakKeyDictionary[VecEnv, Callable[[], Any]] = WeakKeyDictionary()


def as_vec_env(env: AnyEnv, verbose: int = 0, monitor: bool = True, widen: bool = False) -> VecEnv:
    """
    Make an env if need be, check its spaces, and wrap it as SB3 would.

    :param monitor: Whether to give a single env a Monitor
    :param widen: Whether an id may get several envs
    """
    made: Any = env
    factory = FACTORIES.get(env) if isinstance(env, VecEnv) else None
    if isinstance(env, str):
        # SB3 would turn rendering on, which makes LunarLander simulate its exhaust and step four times slower.
        made = gym.make(env)
        factory = partial(gym.make, _portable(made.spec))
        if widen and type(made.unwrapped).__module__.startswith(SELF_CONTAINED):
            check_spaces(made.observation_space, made.action_space)
            copies = [made, *(factory() for _ in range(ID_WIDTH - 1))]
            made = DummyVecEnv([partial(BoundedMonitor, copy) for copy in copies])  # type: ignore[arg-type]
    elif callable(env) and not isinstance(env, gym.Env | VecEnv | VectorEnv):
        made, factory = env(), env
        if not isinstance(made, gym.Env | VecEnv | VectorEnv):
            raise ValueError(f"An env factory must return a Gymnasium env, a vector env or a VecEnv; got {made!r}")
    if isinstance(made, VectorEnv):
        made = GymVecEnv(made)
    if isinstance(made, gym.Env | VecEnv):
        check_spaces(made.observation_space, made.action_space)
    if isinstance(made, gym.Env):
        made = SingleVecEnv(BoundedMonitor(made) if monitor and not is_wrapped(made, Monitor) else made)
    made = BaseAlgorithm._wrap_env(made, verbose, monitor)
    if factory is not None:
        FACTORIES[made] = factory
    return made


def _portable(spec: Any) -> Any:
    """A spec that another process can make, though it has not registered the id or run the user's script."""
    if spec is None or not isinstance(spec.entry_point, str):
        return spec
    return replace(spec, entry_point=gym.envs.registration.load_env_creator(spec.entry_point))


class PicklableEnv:
    """
    An env that keeps all its wrappers when it is copied or pickled.

    :param with_factory: Whether to keep the function that made it too
    """

    def __init__(self, env: VecEnv, with_factory: bool):
        self._base, self._wrappers = base_of(env), [DetachedWrapper(wrapper) for wrapper in wrappers_of(env)]
        self._factory = CloudpickleWrapper(FACTORIES.get(env) if with_factory else None)

    def open(self) -> VecEnv:
        """The env."""
        env = self._base
        for detached in reversed(self._wrappers):
            env = detached.around(env)
        if self._factory.var is not None:
            FACTORIES[env] = self._factory.var
        return env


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


def attribute(env: VecEnv, name: str, index: int = 0) -> Any:
    """An attribute of one env or of one of its wrappers, or None."""
    base = base_of(env)
    if isinstance(base, DummyVecEnv | SubprocVecEnv | GymVecEnv):
        return base.get_attr(name, index)[0] if base.has_attr(name) else None
    try:
        return base.get_attr(name, index)[0] if not hasattr(base, "has_attr") or base.has_attr(name) else None
    except Exception:
        # PPO does not call these methods, so the user's own VecEnv may have anything in their place.
        return None


def layers_of(env: VecEnv) -> Iterator[Any]:
    """What is in this process beneath SB3's vector wrappers: the VecEnv, the envs that it holds and their wrappers."""
    holders = [base := base_of(env), *(base.layers() if isinstance(base, GymVecEnv) else ())]
    yield from holders
    for value in vars(holders[-1]).values():
        for layer in value if isinstance(value, list | tuple) else [value]:
            while isinstance(layer, gym.Env):
                yield layer
                layer = layer.env if isinstance(layer, gym.Wrapper) else None


def is_monitored(env: VecEnv) -> bool:
    """Whether one of SB3's monitors describes the env's episodes."""
    return attribute(env, "allow_early_resets") is not None or any(
        isinstance(wrapper, VecMonitor) for wrapper in wrappers_of(env)
    )


def time_limit(env: VecEnv) -> int | None:
    """The episode length limit that the env declares."""
    if limit := attribute(env, "_max_episode_steps"):
        return limit
    if isinstance(base := base_of(env), GymVecEnv) and not base.has_separate_envs:
        arguments = base.pool_config or getattr(base.env.spec, "kwargs", {})
        limit = arguments.get("max_episode_steps") or attribute(env, "max_episode_steps")
        return limit if limit != NO_LIMIT else None
    # The registered limit does not hold for a worker's env that has no TimeLimit.
    return None if in_subprocesses(env) else getattr(_spec(env), "max_episode_steps", None)


def reward_threshold(env: VecEnv) -> float | None:
    """The return at which the env counts as solved."""
    return getattr(_spec(env), "reward_threshold", None)


def in_subprocesses(env: VecEnv) -> bool:
    """Whether the envs are stepped in other processes."""
    base = base_of(env)
    return isinstance(base.env.unwrapped if isinstance(base, GymVecEnv) else base, SubprocVecEnv | AsyncVectorEnv)


def _spec(env: VecEnv) -> Any:
    if not in_subprocesses(env):
        return attribute(env, "spec")
    # A spec holds its wrappers' arguments, and a worker dies if asked to send a lambda. An env's text ends in its id.
    match = re.search(r"<([^<>]+)>+$", base_of(env).env_method("__str__")[0])
    return gym.registry.get(match[1]) if match else None


def resynchronize(env: VecEnv) -> None:
    """Discard the replies that an env's subprocesses still owe after an interrupt, or say that they are lost."""
    base = base_of(env)
    try:
        if isinstance(base, SubprocVecEnv):
            for remote in base.remotes:
                remote.send(("get_spaces", None))
                while not (isinstance(reply := remote.recv(), tuple) and reply and isinstance(reply[0], gym.Space)):
                    pass
            base.waiting = False
        elif isinstance(base, GymVecEnv) and in_subprocesses(base):
            inner: Any = base.env.unwrapped
            if inner.closed or inner._state != AsyncState.DEFAULT or None in inner.parent_pipes:
                raise EOFError
    except (EOFError, OSError) as error:
        raise RuntimeError(
            "The env's subprocesses are out of use, as they are after close(), Ctrl-C or an error in an env. "
            "The model is intact: pass it a new env with set_env()."
        ) from error
