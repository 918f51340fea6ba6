"""A features extractor that carries the statistics of a VecNormalize."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class NormalizingExtractor(BaseFeaturesExtractor):
    """
    Another extractor, and the statistics of its inputs. ``CameoPolicy`` calls ``normalize`` before SB3's preprocessing,
    which would round observations to float32.

    :param observation_space: Observation space
    :param inner_class: The other extractor; likewise ``inner_kwargs``
    :param keys: The keys that are normalised, or ``[""]`` if observations are not Dicts
    :param clip: The largest size of a normalised value
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        inner_class: type[BaseFeaturesExtractor],
        inner_kwargs: dict[str, Any],
        keys: list[str],
        clip: float,
    ):
        inner = inner_class(observation_space, **inner_kwargs)
        super().__init__(observation_space, inner.features_dim)
        self.inner, self.keys, self.clip = inner, keys, clip
        parts: Any = observation_space if isinstance(observation_space, spaces.Dict) else {"": observation_space}
        for index, key in enumerate(keys):
            # The mean, then the standard deviation.
            self.register_buffer(f"statistics_{index}", th.ones(2, *parts[key].shape, dtype=th.float64))

    def normalize(self, obs: Any) -> Any:
        """What ``VecNormalize.normalize_obs`` gives."""
        parts = dict(obs) if isinstance(obs, dict) else {"": obs}
        for index, key in enumerate(self.keys):
            mean, deviation = self.get_buffer(f"statistics_{index}")
            parts[key] = ((parts[key].double() - mean) / deviation).float().clamp(-self.clip, self.clip)
        return parts if isinstance(obs, dict) else parts[""]

    def forward(self, observations: Any) -> th.Tensor:
        return self.inner(observations)
