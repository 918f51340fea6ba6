"""SB3's wrappers around a Gymnasium vector env, which know nothing of steps that only reset an env."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_cameo.rollouts.stacks import is_stock, wrappers_of
from sb3_cameo.rollouts.vector import REPEATS, GymVecEnv


class ResetSteps:
    """
    Does away with such steps if a wrapper would be misled by them and the env allows it, and else makes up for them.

    :param env: The wrappers
    :param vector: What they wrap
    """

    def __init__(self, env: VecEnv, vector: GymVecEnv):
        wrappers, self._vector = wrappers_of(env), vector
        stacks = [wrapper.stacked_obs for wrapper in wrappers if isinstance(wrapper, VecFrameStack)]
        self._stacks = [
            part for each in stacks for part in getattr(each, "sub_stacked_observations", {"": each}).values()
        ]
        if (stacks or not all(map(is_stock, wrappers))) and vector.can_reset_one:
            vector.resets_at_once = True

    def step(self, step: Callable[[np.ndarray], Any], actions: np.ndarray) -> Any:
        """Take a step with the function given."""
        vector = self._vector
        resting, n_resting, before = vector.resting, vector.n_resting, vector.n_steps
        if n_resting:
            # A stack holds the last observation of the episode before, which it took for the first of this one.
            for stack in self._stacks:
                stack.stacked_obs = stack.stacked_obs.copy()
                stack.stacked_obs[resting] = 0
        observations, rewards, dones, infos = step(actions)
        if vector.n_steps != before + 1 and vector.rests:
            raise ValueError(REPEATS)
        return observations, np.where(resting, 0, rewards) if n_resting else rewards, dones, infos
