"""The acting part of any trained SB3 policy, as one of CAMEO's."""

from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_cameo.policies.acting_path import ActingPath, acting_path


def convert(policy: BasePolicy) -> tuple[dict[str, Any], dict[str, th.Tensor]]:
    """The ``policy_kwargs`` and ``state_dict`` of a ``CameoPolicy`` that acts as ``policy`` does without noise."""
    extractor, modules, squash = _any_acting_path(policy)
    output_limit = modules.pop().max_val if isinstance(modules[-1], nn.Hardtanh) else None
    linears, activations = modules[::2], {type(module) for module in modules[1::2]}
    if len(activations) > 1 or not all(isinstance(module, nn.Linear) for module in linears):
        raise ValueError(f"{type(policy).__name__} must act through alternating linear layers and one activation.")
    state = {f"features_extractor.{name}": tensor for name, tensor in extractor.state_dict().items()}
    for index, module in enumerate(modules):
        state |= {f"action_net.{index}.{name}": tensor for name, tensor in module.state_dict().items()}
        if isinstance(module, nn.Linear):
            state.setdefault(f"action_net.{index}.bias", th.zeros(module.out_features))
    for name in (f"action_net.{len(modules) - 1}.weight", f"action_net.{len(modules) - 1}.bias"):
        if isinstance(policy, QRDQNPolicy):
            # The greedy action follows the mean of the quantiles, which is linear too.
            state[name] = state[name].unflatten(0, (policy.n_quantiles, -1)).mean(0)
        elif isinstance(policy, MaskableActorCriticPolicy) and isinstance(policy.action_space, spaces.MultiBinary):
            # It has two logits for each bit.
            state[name] = state[name][1::2] - state[name][0::2]
    policy_kwargs = {
        "net_arch": [module.out_features for module in linears[:-1]],
        "activation_fn": getattr(policy, "activation_fn", nn.Tanh),
        "features_extractor_class": type(extractor),
        "features_extractor_kwargs": dict(policy.features_extractor_kwargs),
        "normalize_images": getattr(policy, "actor", policy).normalize_images,
        "squash_output": squash,
        "output_limit": output_limit,
    }
    return policy_kwargs, state


def _any_acting_path(policy: Any) -> ActingPath:
    if isinstance(policy, DQNPolicy):
        return ActingPath(policy.q_net.features_extractor, list(policy.q_net.q_net), False)
    if isinstance(policy, QRDQNPolicy):
        return ActingPath(policy.quantile_net.features_extractor, list(policy.quantile_net.quantile_net), False)
    if isinstance(policy, TD3Policy):
        return ActingPath(policy.actor.features_extractor, list(policy.actor.mu)[:-1], True)
    if isinstance(policy, SACPolicy | TQCPolicy):
        head = policy.actor.mu
        last = list(head) if isinstance(head, nn.Sequential) else [head]
        return ActingPath(policy.actor.features_extractor, [*policy.actor.latent_pi, *last], True)
    if isinstance(policy, MaskableActorCriticPolicy):
        return ActingPath(policy.pi_features_extractor, [*policy.mlp_extractor.policy_net, policy.action_net], False)
    return acting_path(policy)
