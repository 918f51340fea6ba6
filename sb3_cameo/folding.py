"""Folds a VecNormalize into a policy."""

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy

from sb3_cameo.policies import CameoPolicy
from sb3_cameo.policies.conversion import convert
from sb3_cameo.policies.masks import mask_source_of
from sb3_cameo.policies.normalizing import NormalizingExtractor
from sb3_cameo.rollouts.normalization import Normalizer, statistics


def fold(policy: BasePolicy, normalizer: Normalizer | None) -> CameoPolicy:
    """A new policy that does with raw observations what ``policy`` does with normalised ones."""
    if not isinstance(policy, BasePolicy):
        raise ValueError(f"policy must be one policy, such as model.sample_policies()[0]; got {type(policy).__name__}")
    if isinstance(getattr(policy, "features_extractor", None), NormalizingExtractor):
        raise ValueError("This policy has its normalisation folded in already.")
    kwargs, weights = convert(policy)
    if normalizer is not None:
        if normalizer.obstacles:
            raise ValueError(
                f"The normalisation cannot be folded in, because {normalizer.obstacles[0]} comes between it and the "
                "policy. Keep the wrappers beside the policy, or train with VecNormalize outermost."
            )
        wrapper, prefix = normalizer.wrapper, "features_extractor."
        kwargs["features_extractor_kwargs"] = {
            "inner_class": kwargs["features_extractor_class"],
            "inner_kwargs": kwargs["features_extractor_kwargs"],
            "keys": list(statistics(wrapper)),
            "clip": float(wrapper.clip_obs),
        }
        kwargs["features_extractor_class"] = NormalizingExtractor
        weights = {name.replace(prefix, f"{prefix}inner.", 1): tensor for name, tensor in weights.items()}
        for index, rms in enumerate(statistics(wrapper).values()):
            weights[f"{prefix}statistics_{index}"] = th.tensor(np.stack([rms.mean, np.sqrt(rms.var + wrapper.epsilon)]))
    folded = CameoPolicy(policy.observation_space, policy.action_space, **kwargs)
    folded.load_state_dict(weights)
    folded.mask_source = mask_source_of(policy)
    return folded.to(policy.device)
