"""Runs whole episodes in other processes, here or on Ray."""

from sb3_cameo.rollouts.workers.team import Team, factory_of

__all__ = ["Team", "factory_of"]
