"""Find the modules that decide the action in each kind of SB3 policy."""

from typing import NamedTuple

from sb3_contrib.ars.policies import ARSPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_cameo.policies.policies import CameoPolicy


class ActingPath(NamedTuple):
    """The path from observation to action: an extractor, then modules that end in a linear layer, then maybe tanh."""

    extractor: BaseFeaturesExtractor
    modules: list[nn.Module]
    squash: bool


def check_policy_class(policy_class: type) -> None:
    """Refuse a kind of policy that ``acting_path`` does not know."""
    if not issubclass(policy_class, CameoPolicy | ActorCriticPolicy | ARSPolicy):
        raise _unsupported(policy_class)


def acting_path(policy: BasePolicy) -> ActingPath:
    """Return the acting path of ``policy``, without its critic or exploration noise."""
    if isinstance(policy, CameoPolicy):
        return ActingPath(policy.features_extractor, list(policy.action_net), policy.squash)
    if isinstance(policy, ActorCriticPolicy) and isinstance(
        getattr(policy.mlp_extractor, "policy_net", None), nn.Sequential
    ):
        modules = [*policy.mlp_extractor.policy_net, policy.action_net]
        return ActingPath(policy.pi_features_extractor, modules, policy.squash_output)
    if isinstance(policy, ARSPolicy):
        modules = list(policy.action_net)
        if isinstance(modules[-1], nn.Tanh):
            modules.pop()
        return ActingPath(policy.features_extractor, modules, policy.squash_output)
    raise _unsupported(type(policy))


def _unsupported(policy_class: type) -> ValueError:
    return ValueError(
        f"Unsupported policy class {policy_class.__name__}. CAMEO samples the dense layers of its own policies, "
        "SB3's ActorCriticPolicy and sb3-contrib's ARS policies."
    )
