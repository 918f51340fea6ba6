"""The paper's two grids. Importing this module registers ``sb3_cameo/Gridworld-v0`` and ``sb3_cameo/Cliff-v0``."""

import gymnasium as gym

from sb3_cameo.envs.grid import CLIFF, GRIDWORLD, GridEnv

__all__ = ["CLIFF", "GRIDWORLD", "GridEnv"]

# Each reward threshold is the optimal return of the default layout without slip: 6 and 13 moves to the goal.
for _name, _layout, _optimal_return in (("Gridworld", GRIDWORLD, 5.0), ("Cliff", CLIFF, -2.0)):
    gym.register(
        f"sb3_cameo/{_name}-v0",
        entry_point="sb3_cameo.envs.grid:GridEnv",
        kwargs={"layout": _layout},
        max_episode_steps=100,
        reward_threshold=_optimal_return,
    )
