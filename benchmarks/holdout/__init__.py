"""
Tasks that guard against tuning to the main table. ``docs/benchmarks.md`` says which are still an independent check.

``SPARE`` is the check after a fix: if a hold-out task fails and its cause is mended, that task no longer counts as
unseen. Each scale is the rounded standard deviation of a coordinate under the env's reference controller, over all of
its ways, and the comment gives that controller's mean return and that of doing nothing.
"""

from typing import Any

import gymnasium as gym

from benchmarks.holdout import envs
from benchmarks.tasks import Task


def _task(env: Any, threshold: float, *scale: float, n_ways: int | None = None) -> Task:
    env_id = f"holdout/{env.__name__}-v0"
    gym.register(env_id, f"{envs.__name__}:{env.__name__}", max_episode_steps=env.limit)
    return Task(
        env.__name__, env_id, threshold, scale or None, exact=not scale, n_ways=n_ways, way=getattr(env, "way", None)
    )


HOLDOUT: dict[str, Task] = {
    task.name: task
    for task in (
        _task(envs.Doors, 0.9, 0.35, 0.45, n_ways=4),  # 1 and 0
        _task(envs.Lure, 60, 1.0, 0.02, n_ways=2),  # 72 and 17
        _task(envs.Haystack, 4.5, *[0.55] * 32),  # 5 and 1.25
        _task(envs.Shop, 105, 2.7, 2.7, 0.7, 0.7),  # 119 and 10
        _task(envs.Arm, -10, 1.0, 1.9, 0.12, 0.12, n_ways=2),  # -6.6 and -52
        Task("Taxi-v4", "Taxi-v4", 7.0, exact=True),  # the optimum is 7.93
    )
}
SPARE: dict[str, Task] = {
    task.name: task
    for task in (
        _task(envs.Orbit, 10, 0.65, 0.65, 0.08, 0.08, n_ways=2),  # 14.7 and 0
        _task(envs.Errands, 2.9, 0.25, 0.25, 0.5, 0.5, 0.5, n_ways=6),  # 3 and 0
        _task(envs.Crate, 14),  # the optimum is 15.15
        _task(envs.Harbours, 0.9, 0.2, 0.35, 0.8, 0.6, n_ways=3),  # 1 and 0
        _task(envs.Swap, -15, 0.35, 0.13, 0.35, 0.13, n_ways=2),  # -10.2 and -68
    )
}
#: Its ways are not mirror images, so finding one says nothing of the others.
SLALOM = _task(envs.Slalom, 2.9, 0.25, 0.45, n_ways=8)  # 3 and 0
