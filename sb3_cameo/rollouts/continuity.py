"""Notices an env whose ``reset()`` carries a game on."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_cameo.rollouts.envs import attribute


class Continuity:
    """
    Abandoning an episode on such an env would hand what is left of it to the next policy.

    SB3's ``EpisodicLifeEnv`` is known beforehand. Any other env is judged by the first abandoned episode that can tell.
    """

    def __init__(self, env: VecEnv):
        self._env = env
        self.carries_on = self.known = attribute(env, "was_real_done") is not None

    def judge(self, index: int, length: int, first: np.ndarray, last: np.ndarray, following: np.ndarray) -> None:
        """
        Learn from an abandoned episode, after the env's reset.

        :param index: Its env
        :param length: Its number of steps
        :param first: Its first input; likewise ``last``, and ``following`` for the first of the next episode
        """
        rewards, elapsed = (attribute(self._env, name, index) for name in ("rewards", "_elapsed_steps"))
        monitored = attribute(self._env, "needs_reset", index) is not None and isinstance(rewards, list)
        # A Monitor or TimeLimit that the reset did not reach is still counting.
        if max(len(rewards) if monitored else 0, elapsed or 0) >= length:
            self.carries_on = self.known = True
        elif not np.array_equal(first, last):
            self.carries_on, self.known = np.array_equal(last, following), True
