"""What a user would train in CAMEO's place: a Lagrangian PPO for a cost, and MaskablePPO for masks."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

N_ENVS = 8


class SpeedLimit(gym.Wrapper):
    """HalfCheetah with Safety-Gymnasium's velocity cost: 1 for each step above its threshold, and 25 allowed."""

    SPEED, LIMIT = 3.2096, 25.0

    def __init__(self) -> None:
        super().__init__(gym.make("HalfCheetah-v5"))

    def step(self, action: Any) -> tuple:
        *result, info = self.env.step(action)
        return *result, {"cost": float(info["x_velocity"] > self.SPEED)}


class MaskedTaxi(gym.Wrapper):
    """Taxi, with its own masks in sb3-contrib's convention."""

    def __init__(self) -> None:
        super().__init__(gym.make("Taxi-v4"))

    def action_masks(self) -> np.ndarray:
        taxi: Any = self.unwrapped
        return taxi.action_mask(taxi.s).astype(bool)


class DualAscent(VecEnvWrapper):
    """Takes the cost off the reward, at a price that rises after each episode that breaks the limit."""

    def __init__(self, venv: VecEnv, limit: float, rate: float = 0.01):
        super().__init__(venv)
        self.limit, self.rate, self.price, self.costs = limit, rate, 0.0, np.zeros(venv.num_envs)

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        self.costs += (costs := np.array([info["cost"] for info in infos]))
        errors = np.minimum(self.costs[dones] / self.limit - 1, 3)
        self.price, self.costs[dones] = max(self.price + self.rate * errors.sum(), 0), 0
        return observations, rewards - self.price * costs, dones, infos


def lagrangian_ppo(make: Callable[[], gym.Env], limit: float, steps: int, seed: int) -> PPO:
    """SB3's PPO on normalised observations, with 4,096 steps in 8 minibatches and a step size that decays."""
    env = VecNormalize(DualAscent(make_vec_env(make, N_ENVS, seed), limit))
    settings: dict[str, Any] = {"n_steps": 512, "batch_size": 512, "policy_kwargs": {"log_std_init": -0.7}}
    return PPO("MlpPolicy", env, lambda left: 1e-3 * left, seed=seed, device="cpu", **settings).learn(steps)


def maskable_ppo(make: Callable[[], gym.Env], steps: int, seed: int) -> MaskablePPO:
    """SB3's defaults, with 2,048 steps in 8 minibatches and a larger step size."""
    env = make_vec_env(make, N_ENVS, seed)
    return MaskablePPO("MlpPolicy", env, 1e-3, n_steps=256, batch_size=256, seed=seed, device="cpu").learn(steps)
