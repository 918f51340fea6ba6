"""Policies of one kind whose hidden layers differ."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn

from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.batch import Player
from sb3_cameo.policies.copying import copier
from sb3_cameo.policies.policies import CameoPolicy


def reshape(policy: CameoPolicy, net_arch: list[int]) -> None:
    """Give a ``CameoPolicy`` these hidden layers, with arbitrary weights, unless it has them."""
    if net_arch != policy.net_arch:
        old = policy.action_net
        first, last = old[0], old[2 * len(policy.net_arch)]
        assert isinstance(first, nn.Linear) and isinstance(last, nn.Linear)
        with th.random.fork_rng(devices=[]):
            modules = create_mlp(first.in_features, last.out_features, net_arch, policy.activation_fn)
        policy.action_net = nn.Sequential(*modules, *old[2 * len(policy.net_arch) + 1 :]).to(policy.device).eval()
        policy.net_arch = list(net_arch)


def reshaped(policy: BasePolicy, net_arch: list[int] | None) -> BasePolicy:
    """A copy of any policy or, given ``net_arch``, of a ``CameoPolicy`` with those hidden layers."""
    copy = copier(policy)()
    if net_arch is not None:
        assert isinstance(copy, CameoPolicy)
        reshape(copy, net_arch)
    return copy


def assign(policy: BasePolicy, player: Player) -> None:
    """Make a policy, in place, the same as another of its kind."""
    source = player.actor
    if isinstance(policy, CameoPolicy):
        reshape(policy, source.policy.net_arch)  # type: ignore[arg-type]
    if source.has_trunk:
        policy.load_state_dict(source.policy.state_dict())
    Actor(policy, source.last_layer_only).load(player.weights)


@contextmanager
def all_or_nothing(policy: BasePolicy) -> Iterator[None]:
    """Give the policy back its layers and weights if the block fails."""
    before = Actor(reshaped(policy, None))
    try:
        yield
    except BaseException:
        assign(policy, Player(before, before.read()))
        policy.load_state_dict(before.policy.state_dict())
        raise


def net_arch_of(state: dict[str, Any]) -> list[int]:
    """The hidden layers of the ``CameoPolicy`` that has this ``state_dict``."""
    biases = [value for name, value in state.items() if name.startswith("action_net.") and name.endswith(".bias")]
    return [len(bias) for bias in biases[:-1]]
