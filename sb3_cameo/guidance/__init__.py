"""Proposals and screens that use what the rollouts showed."""

from sb3_cameo.guidance.bootstrap import Bootstrap
from sb3_cameo.guidance.context import Context
from sb3_cameo.guidance.guided import GuidedMove
from sb3_cameo.guidance.local import LocalMove

__all__ = ["Bootstrap", "Context", "GuidedMove", "LocalMove"]
