"""Keeps a VecNormalize from changing what stored weights do."""

import copy

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize


def snapshot(wrapper: VecNormalize | None) -> dict[str, np.ndarray]:
    """The wrapper's observation statistics; empty if there are none."""
    if wrapper is None or not wrapper.norm_obs:
        return {}
    frozen = {"settings": np.array([wrapper.clip_obs, wrapper.epsilon])}
    return frozen | {name: np.stack([rms.mean, rms.var]) for name, rms in _statistics(wrapper).items()}


def fits(wrapper: VecNormalize | None, frozen: dict[str, np.ndarray]) -> bool:
    """Whether the wrapper normalises just those observations that the snapshot covers."""
    return _statistics(wrapper).keys() == frozen.keys() - {"settings"}


def freeze(wrapper: VecNormalize | None, frozen: dict[str, np.ndarray]) -> None:
    """Give the wrapper the statistics under which policies are verified, and stop them from moving."""
    if not fits(wrapper, frozen):
        raise ValueError(
            "This model was trained on observations from a VecNormalize: wrap the env in one with the same settings."
            if frozen
            else "This model was trained on raw observations: remove VecNormalize from the env, or pass norm_obs=False."
        )
    if wrapper is not None and frozen:
        wrapper.training = False
        wrapper.clip_obs, wrapper.epsilon = frozen["settings"].tolist()
        for name, rms in _statistics(wrapper).items():
            rms.mean, rms.var = frozen[name].copy()


def with_frozen_copy(env: VecEnv, source: VecNormalize | None) -> VecEnv:
    """``env`` under a frozen copy of the statistics of ``source``, or else of its own. Neither wrapper changes."""
    own = unwrap_vec_normalize(env)
    if (source := source or own) is None:
        return env
    if own is not None and own is not env:
        raise ValueError("VecNormalize must be the env's outermost wrapper, so that a frozen copy can take its place.")
    # One that has been unpickled has no env: it is a copy already, and SB3 cannot copy it again.
    wrapper = source if source.venv is None else copy.deepcopy(source)
    wrapper.set_venv(env if own is None else own.venv)
    wrapper.training = False
    return wrapper


def repair(wrapper: VecNormalize | None) -> None:
    """Start again any statistics that a NaN or infinite value has spoiled."""
    if wrapper is not None:
        for rms in (wrapper.ret_rms, *_statistics(wrapper).values()):
            if not np.isfinite([rms.mean, rms.var]).all():
                vars(rms).update(vars(RunningMeanStd(shape=np.shape(rms.mean))))


def _statistics(wrapper: VecNormalize | None) -> dict[str, RunningMeanStd]:
    if wrapper is None or not wrapper.norm_obs:
        return {}
    parts = wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {"": wrapper.obs_rms}
    return {f"obs.{key}": rms for key, rms in parts.items()}
