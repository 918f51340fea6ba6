"""The benchmark tasks: what solves each, and how its behaviours are told apart."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

import sb3_cameo.envs  # noqa: F401 (registers the grids)


@dataclass(frozen=True)
class Task:
    """
    An env and the rules by which policies are scored on it.

    :param name: Its key in ``TASKS``
    :param env_id: A Gymnasium id
    :param threshold: Mean return that solves it; if ``None``, supply one with ``dataclasses.replace``
    :param scale: Unit of each observation coordinate when behaviours are compared; ``None`` compares routes
    :param n_episodes: Scoring episodes for each policy
    :param env_kwargs: Arguments of ``gym.make``
    :param scoring_limit: Most steps in a scoring episode, for an env that has no time limit
    :param needs_success: Whether solving also needs ``info["is_success"]`` at the end of every episode
    :param only_costs: Whether rewards are never positive, so that a return can only fall
    :param exact: Whether the oracle scores it. Policies then differ if they act differently in a reachable state.
    :param n_ways: Number of separate ways to solve it, where that has a meaning
    :param way: Tells from an episode's observations which way it took, or ``None`` for none of them
    """

    name: str
    env_id: str
    threshold: float | None
    scale: tuple[float, ...] | None = None
    n_episodes: int = 40
    env_kwargs: dict[str, Any] = field(default_factory=dict, hash=False)
    scoring_limit: int | None = None
    needs_success: bool = False
    only_costs: bool = False
    exact: bool = False
    n_ways: int | None = None
    way: Callable[[np.ndarray], int | None] | None = None

    @property
    def routes(self) -> bool:
        """Whether behaviours are told apart by their sequences of states."""
        return self.scale is None

    def make(self, **kwargs: Any) -> gym.Env:
        """
        Make the env that a method trains on.

        :param kwargs: Further arguments of ``gym.make``
        """
        return gym.make(self.env_id, **self.env_kwargs | kwargs)


def _task(env_id: str, threshold: float | None, *scale: float, name: str | None = None, **kwargs: Any) -> Task:
    return Task(name or env_id, env_id, threshold, scale or None, **kwargs)


TASKS: dict[str, Task] = {
    task.name: task
    for task in (
        _task("CartPole-v1", 475, 0.5, 0.5, 0.1, 0.8),
        _task("Acrobot-v1", -100, 0.3, 0.5, 0.6, 0.6, 1.5, 2.5, only_costs=True),
        _task("MountainCar-v0", -110, 0.25, 0.02, only_costs=True),
        _task("Pendulum-v1", -200, 0.6, 0.6, 3.5, n_episodes=100),
        _task("CliffWalking-v1", -21, n_episodes=1, scoring_limit=100),
        _task("CliffWalking-v1", -21, name="CliffWalking-v1-100", n_episodes=1, env_kwargs={"max_episode_steps": 100}),
        # The goal in n moves returns 11 - n: these allow 21 and 10 moves. A first step into a pit also returns -10.
        _task("sb3_cameo/Cliff-v0", -10, name="Cliff", n_episodes=1, needs_success=True),
        _task("sb3_cameo/Gridworld-v0", 1, name="Gridworld", n_episodes=1, needs_success=True),
        _task("FrozenLake-v1", 0.70, n_episodes=400),
        _task("FrozenLake-v1", 0.70, name="FrozenLake-v1-exact", exact=True),
        _task("FrozenLake8x8-v1", 1, n_episodes=1, env_kwargs={"is_slippery": False}),
        # The scales below were fixed before any tuning. Each is the rounded standard deviation of a coordinate over
        # all steps of some episodes of the controller named.
        # Full force in the direction of travel (mean return 92).
        _task("MountainCarContinuous-v0", 90, 0.4, 0.03),
        # A linear controller with noise of standard deviation 0.5 on its action (600).
        _task("InvertedPendulum-v5", 950, 0.4, 0.05, 0.35, 0.5),
        # Gymnasium's heuristic lander (264).
        _task("LunarLander-v3", 200, 0.25, 0.5, 0.3, 0.3, 0.15, 0.15, 0.4, 0.4),
        # Two sine-wave gaits (about 90).
        _task("Swimmer-v5", 300, 0.65, 1.2, 1.2, 0.9, 1.8, 2.0, 3.6, 3.6),
        # Ten linear controllers from a random search for distance, which move forward and then fall (about 240).
        _task("Hopper-v5", None, 0.15, 0.09, 0.3, 0.15, 0.3, 0.8, 0.6, 0.8, 1.7, 2.3, 1.0),
    )
}
