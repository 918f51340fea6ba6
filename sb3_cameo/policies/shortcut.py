"""``predict`` without torch, for a plain dense policy and a plain observation."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_cameo.policies.arrays import flattener, in_numpy, in_turn
from sb3_cameo.policies.masks import MaskFormat, apply_masks, warn_unmasked
from sb3_cameo.policies.spaces import action_decoder


class _Codec:
    """The two ends of a policy, which depend on its spaces and not on its weights."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, squash: bool):
        self.space, self.action_space, self.squash = observation_space, action_space, squash
        self.flatten = flattener(self.space) if isinstance(self.space, spaces.Box | spaces.Discrete) else None
        self.shape, self.states = self.space.shape, range(0)
        if isinstance(self.space, spaces.Discrete):
            self.states = range(self.space.start, self.space.start + self.space.n)
        self.decode = action_decoder(action_space, squash)

    def as_batch(self, observation: np.ndarray) -> np.ndarray | None:
        """The observation with a batch axis, if it is certain that SB3 would accept it."""
        batch = observation[None] if observation.shape == self.shape else observation
        if not batch.ndim or batch.shape[1:] != self.shape or not len(batch):
            return None
        if not self.states:
            return batch if batch.dtype.char in "efd?bBhilq" else None
        if batch.dtype.kind != "i":
            return None
        ends = [batch.item()] if len(batch) == 1 else [int(batch.min()), int(batch.max())]
        return batch if ends[0] in self.states and ends[-1] in self.states else None


# Kept outside the policies, so that copies and pickles of them hold nothing of this.
_CODECS: WeakKeyDictionary[nn.Module, _Codec] = WeakKeyDictionary()


@np.errstate(all="ignore")  # torch is silent about NaN and overflow too
def quick_actions(policy: Any, observation: Any, action_masks: Any = None) -> np.ndarray | None:
    """
    The actions that SB3's ``predict`` would give, or None wherever it must be asked: it then raises its own errors.

    Layers and weights are read afresh in every call, so no change to them can be missed.

    :param policy: A ``CameoPolicy`` whose forward pass is not overridden
    """
    extractor, network = policy._modules.get("features_extractor"), policy._modules.get("action_net")
    if policy.training or type(extractor) is not FlattenExtractor or type(network) is not nn.Sequential:
        return None
    if type(observation) is not np.ndarray and not isinstance(observation, int | np.number):
        return None
    layers = list(network)
    for module in (policy, extractor, network, *layers):
        if module._forward_hooks or module._forward_pre_hooks:
            return None
    codec, observation = _codec(policy), np.asarray(observation)
    if codec.flatten is None or (batch := codec.as_batch(observation)) is None:
        return None
    functions = [function for layer in layers if (function := in_numpy(layer))]
    if len(functions) < len(layers):
        return None
    try:
        outputs = in_turn(functions, codec.flatten(batch))
    except ValueError:  # The layers do not fit together.
        return None
    if action_masks is not None:
        outputs = apply_masks(
            outputs, MaskFormat(codec.action_space, policy.mask_source).read(action_masks, len(batch))
        )
    elif policy.mask_source is not None:
        warn_unmasked()
    actions = codec.decode(outputs)
    return actions if batch is observation else actions[0, ...]


def _codec(policy: Any) -> _Codec:
    codec, space, action_space = _CODECS.get(policy), policy.observation_space, policy.action_space
    if not (codec and codec.space is space and codec.action_space is action_space and codec.squash == policy.squash):
        codec = _CODECS[policy] = _Codec(space, action_space, policy.squash)
    return codec
