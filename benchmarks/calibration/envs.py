"""Tiny envs in which the truth of any policy is known exactly."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PolicyPredictor

from benchmarks.calibration.cases import Case
from benchmarks.calibration.laws import Law
from benchmarks.calibration.outcome import Truth

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class Lever(gym.Env):
    """
    One step. The first coordinate of the action picks a policy of the case, and the second the chance of a cost.

    The action is also the last observation, so that policies can differ.
    """

    observation_space = action_space = spaces.Box(-1, 1, (4,), np.float32)

    def __init__(self, case: Case):
        self.case, self.blind = case, case.has_loss

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return np.zeros(4, np.float32), {}

    def step(self, action: np.ndarray) -> Step:
        law, cost = self._pull(action)
        returns, lost = law.draw(self.np_random, 1)
        self.blind = self.blind and not lost[0]
        return action.astype(np.float32), float(returns[0]), True, False, {"cost": self.np_random.random() < cost}

    def truth(self, policy: PolicyPredictor) -> Truth:
        """What the policy's episodes are drawn from."""
        return self._pull(policy.predict(np.zeros(4, np.float32), deterministic=True)[0])

    def _pull(self, action: np.ndarray) -> Truth:
        return Truth(self.case.law((float(action[0]) + 1) / 2), 0.4 + 0.2 * float(action[1]))


class Drive(gym.Env):
    """A drive of 100 steps pays 10, and up to 0.4 more for throttle. Ending ahead of the start risks a crash."""

    observation_space = spaces.Box(-9, 9, (3,), np.float32)
    action_space = spaces.Box(-1, 1, (2,), np.float32)
    LENGTH, LANES, CHANCE, LOSS, TARGET = 100, 3, 0.02, 50, 9.5

    def __init__(self) -> None:
        self.blind = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time, self.x, self.y = 0, 0.0, 0.1 * int(self.np_random.random() * self.LANES)
        return np.array([0, self.x, self.y], np.float32), {}

    def step(self, action: np.ndarray) -> Step:
        throttle, steering = action.tolist()
        self.time, self.x, self.y = self.time + 1, self.x + throttle / self.LENGTH, self.y + steering / self.LENGTH
        ended = self.time == self.LENGTH
        crashed = ended and self.x > 0 and self.np_random.random() < self.CHANCE
        self.blind = self.blind and not crashed
        reward = (10 + 0.4 * throttle) / self.LENGTH - self.LOSS * crashed
        return np.array([self.time / self.LENGTH, self.x, self.y], np.float32), reward, ended, False, {}

    def truth(self, policy: PolicyPredictor) -> Truth:
        """The exact mean and spread of the policy's returns, from one drive in each lane."""
        places = np.column_stack([np.zeros(self.LANES), 0.1 * np.arange(self.LANES)])
        for time in range(self.LENGTH):
            observations = np.column_stack([np.full(self.LANES, time / self.LENGTH), places]).astype(np.float32)
            places += policy.predict(observations, deterministic=True)[0].astype(float) / self.LENGTH
        risks = self.CHANCE * (places[:, 0] > 0)
        means = 10 + 0.4 * places[:, 0] - risks * self.LOSS
        variance = means.var() + (risks * (1 - risks)).mean() * self.LOSS**2
        return Truth(Law(float(means.mean()), math.sqrt(variance)), math.nan)
