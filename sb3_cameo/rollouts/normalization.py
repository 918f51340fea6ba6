"""Keeps a VecNormalize from changing what stored weights do."""

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize


def snapshot(wrapper: VecNormalize | None) -> dict[str, np.ndarray]:
    """The wrapper's observation statistics; empty if there are none."""
    if wrapper is None or not wrapper.norm_obs:
        return {}
    frozen = {"settings": np.array([wrapper.clip_obs, wrapper.epsilon])}
    return frozen | {name: np.stack([rms.mean, rms.var]) for name, rms in _statistics(wrapper).items()}


def freeze(wrapper: VecNormalize | None, frozen: dict[str, np.ndarray]) -> None:
    """Give the wrapper the statistics under which policies are verified, and stop them from moving."""
    statistics = _statistics(wrapper) if wrapper is not None and wrapper.norm_obs else {}
    if statistics.keys() != frozen.keys() - {"settings"}:
        raise ValueError(
            "This model was trained on observations from a VecNormalize: wrap the env in one with the same settings."
            if frozen
            else "This model was trained on raw observations: remove VecNormalize from the env, or pass norm_obs=False."
        )
    if wrapper is not None and frozen:
        wrapper.training = False
        wrapper.clip_obs, wrapper.epsilon = frozen["settings"].tolist()
        for name, rms in statistics.items():
            rms.mean, rms.var = frozen[name].copy()


def _statistics(wrapper: VecNormalize) -> dict[str, RunningMeanStd]:
    parts = wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {"": wrapper.obs_rms}
    return {f"obs.{key}": rms for key, rms in parts.items()}
