"""SB3 policies, their weights as flat vectors, and one forward pass for many of them."""

from sb3_cameo.policies.masks import UnmaskedWarning
from sb3_cameo.policies.policies import CameoPolicy, CnnPolicy, LinearPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["CameoPolicy", "CnnPolicy", "LinearPolicy", "MlpPolicy", "MultiInputPolicy", "UnmaskedWarning"]
