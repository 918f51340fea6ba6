"""MiniGrid and highway-env as SB3's users meet them. Each library is imported only when one of its envs is made."""

from typing import Any

import gymnasium as gym
import torch as th
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

#: Namespaces of MiniGrid's envs, whose observation is the agent's view alone: flattened, or as an image.
FLAT, IMAGE = "flat", "image"
HIGHWAY = "highway/highway-fast-v0"


class SmallCnn(BaseFeaturesExtractor):
    """Two small convolutions, since MiniGrid's 7 by 7 view is too small for SB3's ``NatureCNN``."""

    def __init__(self, observation_space: gym.spaces.Box, features_dim: int = 64):
        super().__init__(observation_space, features_dim)
        channels, height, width = observation_space.shape
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, 2),
            nn.ReLU(),
            nn.Conv2d(16, 32, 2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * (height - 2) * (width - 2), features_dim),
            nn.ReLU(),
        )

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations)


#: The policy of every method on an ``IMAGE`` env. A view holds codes up to 10, so it is not divided by 255.
CNN: dict[str, Any] = {
    "policy": "CnnPolicy",
    "policy_kwargs": {"features_extractor_class": SmallCnn, "normalize_images": False},
}


def _minigrid(env_id: str, flat: bool, **kwargs: Any) -> gym.Env:
    from minigrid.wrappers import ImgObsWrapper

    env = ImgObsWrapper(gym.make(env_id, disable_env_checker=True, **kwargs))
    return FlattenObservation(env) if flat else env


def _highway(**kwargs: Any) -> gym.Env:
    return gym.make("highway_env:highway-fast-v0", disable_env_checker=True, **kwargs)


def minigrid(namespace: str, env_id: str) -> str:
    """
    Register one of MiniGrid's envs, and return its new id.

    :param namespace: ``FLAT`` or ``IMAGE``
    :param env_id: MiniGrid's own id
    """
    gym.register(f"{namespace}/{env_id}", _minigrid, kwargs={"env_id": env_id, "flat": namespace == FLAT})
    return f"{namespace}/{env_id}"


gym.register(HIGHWAY, _highway)
