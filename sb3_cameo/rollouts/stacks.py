"""A VecEnv as a stack of wrappers, which can be taken apart and put together again."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecTransposeImage


def wrappers_of(env: VecEnv | None) -> list[VecEnvWrapper]:
    """The vector wrappers, outermost first."""
    found = []
    while isinstance(env, VecEnvWrapper):
        found.append(env)
        env = env.venv
    return found


def base_of(env: VecEnv) -> Any:
    """What lies beneath every vector wrapper. It need not be a ``VecEnv``, nor have ``unwrapped``."""
    return wrappers[-1].venv if (wrappers := wrappers_of(env)) else env


def is_stock(env: VecEnv) -> bool:
    """Whether a VecEnv or a wrapper steps and resets by SB3's own code, and so once for each call."""
    methods = (getattr(type(env), name) for name in ("step", "step_async", "step_wait", "reset"))
    return all(method.__module__.startswith("stable_baselines3.") for method in methods)


class DetachedWrapper:
    """A wrapper without its env. Unlike SB3's wrappers themselves, it can be copied and pickled whole."""

    def __init__(self, wrapper: VecEnvWrapper):
        self.kind = type(wrapper)
        self.state = {name: value for name, value in vars(wrapper).items() if name not in ("venv", "class_attributes")}

    def changed(self, **state: Any) -> Self:
        """Replace some of the attributes."""
        self.state |= state
        return self

    def around(self, env: VecEnv) -> Any:
        """A new wrapper with these attributes."""
        wrapper = object.__new__(self.kind)
        vars(wrapper).update(self.state, venv=env, class_attributes=dict(inspect.getmembers(self.kind)))
        return wrapper


def rewrap(env: VecEnv, wrappers: Sequence[VecEnvWrapper]) -> VecEnv:
    """``env`` inside copies of ``wrappers``, which are listed outermost first and left as they are."""
    for wrapper in reversed(wrappers):
        # Normalised images are floats, which SB3 neither stacks as bytes nor transposes.
        retyped = env.observation_space != wrapper.venv.observation_space
        if retyped and isinstance(wrapper, VecFrameStack):
            env = VecFrameStack(env, wrapper.stacked_obs.n_stack)
        elif not (retyped and isinstance(wrapper, VecTransposeImage)):
            env = DetachedWrapper(wrapper).around(env)
    return env
