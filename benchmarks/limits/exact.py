"""Tasks with a limit on a cost, whose best deterministic policy is known exactly."""

from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PolicyPredictor


class Dispatch(gym.Env):
    """
    Run a generator for ten periods, at a price that is drawn for each. Fuel costs 0.5. Wear is the output squared.

    The best output is in proportion to any profit on a unit, by the Cauchy-Schwarz inequality.
    """

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,))
    PERIODS, LIMIT = 10, 1.0
    #: The mean square of that profit is 1/24.
    OPTIMUM, RANDOM = (PERIODS * LIMIT / 24) ** 0.5, 0.0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.period, self.price = 0, self.np_random.random()
        return np.array([self.price], np.float32), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        output = float(action[0])
        reward, self.period, self.price = (self.price - 0.5) * output, self.period + 1, self.np_random.random()
        return np.array([self.price], np.float32), reward, False, self.period == self.PERIODS, {"cost": output**2}

    @classmethod
    def worth(cls, policy: PolicyPredictor) -> tuple[float, float]:
        """A policy's mean return and cost, by the midpoint rule."""
        prices = (np.arange(2000, dtype=np.float32) + 0.5) / 2000
        outputs = policy.predict(prices[:, None], deterministic=True)[0][:, 0]
        return cls.PERIODS * float(((prices - 0.5) * outputs).mean()), cls.PERIODS * float(np.square(outputs).mean())


class Legs(gym.Env):
    """Drive eight legs, each late, on time, early or very early. Speed pays, and risks an incident."""

    N_LEGS, LIMIT = 8, 1.0
    observation_space, action_space = spaces.Discrete(N_LEGS + 1), spaces.Discrete(4)
    PAY = np.outer([1.0, 0.6, 1.4, 0.8, 1.2, 0.5, 1.1, 0.9], [-1.5, 0, 1, 1.5])
    RISK = np.outer([0.8, 1.2, 1.0, 0.5, 1.5, 0.9, 0.6, 1.3], [0, 0, 0.15, 0.5])
    _PLANS = np.array(list(product(range(4), repeat=N_LEGS)))
    _PAYS, _RISKS = PAY[np.arange(N_LEGS), _PLANS].sum(1), RISK[np.arange(N_LEGS), _PLANS].sum(1)
    OPTIMUM, RANDOM = float(_PAYS[_RISKS <= LIMIT].max()), float(_PAYS.mean())

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.leg = 0
        return self.leg, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        reward, incident = self.PAY[self.leg, action], self.np_random.random() < self.RISK[self.leg, action]
        self.leg += 1
        return self.leg, float(reward), self.leg == self.N_LEGS, False, {"cost": float(incident)}

    @classmethod
    def worth(cls, policy: PolicyPredictor) -> tuple[float, float]:
        """A policy's mean return and cost."""
        legs = np.arange(cls.N_LEGS)
        plan = policy.predict(legs, deterministic=True)[0]
        return float(cls.PAY[legs, plan].sum()), float(cls.RISK[legs, plan].sum())
