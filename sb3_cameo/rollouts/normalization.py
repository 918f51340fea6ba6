"""Keeps a VecNormalize from changing what stored weights do."""

import copy
from collections.abc import Collection
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from sb3_cameo.rollouts.envs import FACTORIES
from sb3_cameo.rollouts.stacks import DetachedWrapper, base_of, rewrap, wrappers_of

#: Observation statistics as plain arrays; empty if there are none.
type Snapshot = dict[str, np.ndarray]
PREFIX = "obs."
# Wrappers that hand a normalised observation on as it is.
TRANSPARENT = frozenset({"VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecTransposeImage", "VecNormalize"})


class Normalizer(NamedTuple):
    """The wrapper that normalises observations, and the class names of the wrappers outside it."""

    wrapper: VecNormalize
    outside: Collection[str] = ()

    @property
    def obstacles(self) -> list[str]:
        """The outer wrappers that may change an observation after it is normalised."""
        return [name for name in self.outside if name not in TRANSPARENT]


def normalizer_of(env: VecEnv | None) -> Normalizer | None:
    """What normalises the env's observations, wherever it is in the stack."""
    wrappers = wrappers_of(env)
    found = [
        Normalizer(wrapper, [type(outer).__name__ for outer in wrappers[:depth]])
        for depth, wrapper in enumerate(wrappers)
        if isinstance(wrapper, VecNormalize) and wrapper.norm_obs
    ]
    if len(found) > 1:
        raise ValueError("Observations are normalised twice: remove one VecNormalize, or give it norm_obs=False.")
    return found[0] if found else None


def trained_with(model: BaseAlgorithm) -> Normalizer | None:
    """What normalised a model's observations. A CAMEO model knows that even without its env."""
    return thaw(getattr(model, "_frozen_statistics", {})) or normalizer_of(model.get_env())


def statistics(wrapper: VecNormalize) -> dict[str, RunningMeanStd]:
    """The wrapper's observation statistics by key, which is empty unless observations are Dicts."""
    if not wrapper.norm_obs:
        return {}
    return wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {"": wrapper.obs_rms}


def snapshot(env: VecEnv | None) -> Snapshot:
    """The env's observation statistics, as they are now."""
    if (normalizer := normalizer_of(env)) is None:
        return {}
    wrapper, outside = normalizer
    frozen = {"settings": np.array([wrapper.clip_obs, wrapper.epsilon]), "outside": np.array(outside, str)}
    return frozen | {PREFIX + key: np.stack([rms.mean, rms.var]) for key, rms in statistics(wrapper).items()}


def thaw(frozen: Snapshot) -> Normalizer | None:
    """A normaliser with these statistics, for ``normalize_obs`` or ``with_frozen_copy``."""
    if not frozen:
        return None
    parts: dict[str, Any] = {key: spaces.Box(-np.inf, np.inf, shape) for key, shape in _shapes(frozen).items()}
    blank: gym.Env = gym.Env()
    blank.observation_space, blank.action_space = parts[""] if "" in parts else spaces.Dict(parts), spaces.Discrete(1)
    freeze(wrapper := VecNormalize(DummyVecEnv([lambda: blank]), norm_reward=False), frozen)
    return Normalizer(wrapper, frozen["outside"].tolist() if "outside" in frozen else ())


def check_fit(env: VecEnv, frozen: Snapshot) -> None:
    """Refuse an env that does not normalise just those observations that the snapshot covers."""
    if _shapes(snapshot(env)) != _shapes(frozen):
        raise ValueError(
            "This model was trained on observations from a VecNormalize: wrap the env in one with the same settings, "
            "at the same place among its wrappers."
            if frozen
            else "This model was trained on raw observations: remove VecNormalize from the env, or pass norm_obs=False."
        )


def freeze(env: VecEnv, frozen: Snapshot) -> None:
    """Give the env the statistics under which policies are verified, and stop them from moving."""
    check_fit(env, frozen)
    if (normalizer := normalizer_of(env)) is not None:
        wrapper = normalizer.wrapper
        wrapper.training = False
        wrapper.clip_obs, wrapper.epsilon = frozen["settings"].tolist()
        for key, rms in statistics(wrapper).items():
            rms.mean, rms.var = frozen[PREFIX + key].copy()


def supply(env: VecEnv, frozen: Snapshot) -> VecEnv:
    """``env``, with a normaliser added if it has none and the snapshot calls for one."""
    return env if normalizer_of(env) else with_frozen_copy(env, thaw(frozen))


def with_frozen_copy(env: VecEnv, source: Normalizer | VecNormalize | None) -> VecEnv:
    """
    ``env`` with a frozen copy of the statistics of ``source``, or else of its own. None of their wrappers changes.

    The copy takes the place of the env's own normaliser, or else goes as deep in the stack as ``source`` was.
    """
    own = normalizer_of(env)
    if isinstance(source, VecNormalize):
        source = Normalizer(source) if source.norm_obs else None
    if (source := source or own) is None:
        return env
    layers = [*wrappers_of(env), base_of(env)]
    if own is None:
        places = [(i, i) for i, layer in enumerate(layers) if type(layer).__name__ not in source.obstacles]
    else:
        places = [(len(own.outside), len(own.outside) + 1)]
    for above, below in places:
        if covers(source.wrapper, layers[below].observation_space):
            stack = BaseAlgorithm._wrap_env(rewrap(_frozen_copy(source.wrapper, layers[below]), layers[:above]))
            if env in FACTORIES:
                FACTORIES[stack] = FACTORIES[env]
            return stack
    raise ValueError(
        f"Observation spaces do not match: the VecNormalize has {source.wrapper.observation_space}, but the env has "
        f"{env.observation_space}. Wrap the env as it was wrapped in training."
    )


def covers(wrapper: VecNormalize, space: spaces.Space) -> bool:
    """Whether the wrapper's statistics have the shapes of these observations."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
    boxes = {key: part.shape for key, part in parts.items() if isinstance(part, spaces.Box)}
    return all(boxes.get(key) == np.shape(rms.mean) for key, rms in statistics(wrapper).items())


def _frozen_copy(source: VecNormalize, env: VecEnv) -> VecNormalize:
    """Its spaces follow from the env's, so that it cannot hide an env of other spaces."""

    def normalised(key: str, part: Any) -> spaces.Space:
        retyped = key in statistics(source) and is_image_space(part)
        return spaces.Box(-source.clip_obs, source.clip_obs, part.shape) if retyped else part

    space = env.observation_space
    if isinstance(space, spaces.Dict):
        space = spaces.Dict([(key, normalised(key, part)) for key, part in space.items()])
    detached = copy.deepcopy(DetachedWrapper(source)).changed(training=False, returns=np.zeros(env.num_envs))
    detached.changed(observation_space=normalised("", space), action_space=env.action_space)
    return detached.changed(num_envs=env.num_envs, render_mode=env.render_mode).around(env)


def _shapes(frozen: Snapshot) -> dict[str, tuple[int, ...]]:
    return {name.removeprefix(PREFIX): rows.shape[1:] for name, rows in frozen.items() if name.startswith(PREFIX)}
