"""Makes a policy of any supported class."""

from functools import partial
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.utils import ConstantSchedule

from sb3_cameo.policies.acting_path import check_policy_class
from sb3_cameo.policies.policies import CameoPolicy


def build_policy(
    policy_class: type[BasePolicy], observation_space: spaces.Space, action_space: spaces.Space, kwargs: dict[str, Any]
) -> BasePolicy:
    """A new policy, whose ``save`` writes every argument that it was made with."""
    check_policy_class(policy_class)
    arguments: dict[str, Any] = {"observation_space": observation_space, "action_space": action_space}
    schedule = {"lr_schedule": ConstantSchedule(0.0)} if issubclass(policy_class, ActorCriticPolicy) else {}
    policy = policy_class(*arguments.values(), *schedule.values(), **kwargs)
    # SB3's ActorCriticPolicy leaves out share_features_extractor, and ARS policies with_bias and squash_output.
    if policy_class.__init__ is not CameoPolicy.__init__:
        vars(policy)["_get_constructor_parameters"] = partial(dict, arguments | schedule | kwargs)
    return policy
