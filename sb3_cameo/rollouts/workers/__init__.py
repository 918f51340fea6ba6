"""Runs whole episodes in other processes, here or on Ray."""

from sb3_cameo.rollouts.workers.team import WorkerPool, factory_of

__all__ = ["WorkerPool", "factory_of"]
