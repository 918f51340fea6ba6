"""From episodes to novelty."""

from sb3_cameo.curiosity.base import Curiosity
from sb3_cameo.curiosity.expected_error import ExpectedError
from sb3_cameo.curiosity.forward_model import ForwardModel

__all__ = ["Curiosity", "ExpectedError", "ForwardModel"]
