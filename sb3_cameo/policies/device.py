"""When a GPU is worth its overhead."""

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import get_device
from torch import nn

# One core gets through this many weights in about 100 µs, which is a guess at the cost of a trip to a GPU and back.
MIN_GPU_WEIGHTS = 2**20


def choose_device(policy: BasePolicy, device: th.device | str) -> th.device:
    """As SB3's ``get_device``, but ``"auto"`` means the CPU unless the policy has a convolution or is large."""
    convolves = any(isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) for module in policy.modules())
    large = sum(parameter.numel() for parameter in policy.parameters()) >= MIN_GPU_WEIGHTS
    return get_device("cpu" if device == "auto" and not (convolves or large) else device)
