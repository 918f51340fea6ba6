"""Deterministic envs on which every record can be checked by playing its policy once."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from sb3_cameo import CAMEO
from tests.envs import learn_until, set_size

STEPS, STRIDE = 8, 0.25


class Line(gym.Env):
    """Go left, stay or go right. Each step loses the distance to 1, and burns one unit of fuel."""

    def __init__(self, offset=0.0, dtype=np.float32):
        self.observation_space, self.action_space = spaces.Box(-1e12, 1e12, (1,), dtype), spaces.Discrete(3)
        self.offset = offset

    def observe(self):
        return np.array([self.x + self.offset], self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = 0.0, 0
        return self.observe(), {}

    def step(self, action):
        self.x, self.time = self.x + STRIDE * (int(action) - 1), self.time + 1
        return self.observe(), -abs(self.x - 1), False, self.time == STEPS, {"fuel": 1}


class Yard(gym.Env):
    """Cross a square from corner to corner. Each step loses 1, and there are 20 shortest routes."""

    MOVES = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])

    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(0, 3, (2,), np.float32), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = np.zeros(2, np.float32), 0
        return self.place, {}

    def step(self, action):
        self.place, self.time = (self.place + self.MOVES[action]).clip(0, 3).astype(np.float32), self.time + 1
        return self.place, -1.0, bool((self.place == 3).all()), self.time == 16, {}


class Picture(Line):
    """The position is a bright column in a channel-last image."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (36, 40, 1), np.uint8)

    def observe(self):
        image = np.zeros(self.observation_space.shape, np.uint8)
        image[:, 20 + round(self.x / STRIDE)] = 255
        return image


class Negated(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, -rewards, dones, infos


def play(policy, env):
    """The return of one episode, on an env or on the first env of a VecEnv."""
    env = env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])
    observations, total, dones = env.reset(), 0.0, [False]
    while not dones[0]:
        observations, rewards, dones, _ = env.step(policy.predict(observations, deterministic=True)[0])
        total += float(rewards[0])
    return total


def fill(env, policy="MlpPolicy", n=2, **kwargs):
    """A model with at least ``n`` policies, which need not be good."""
    model = CAMEO(policy, env, **{"target_return": -16, "rehearsal": 0, "seed": 0} | kwargs)
    return learn_until(model, lambda model: set_size(model) >= n, chunk=300)


def check_records(model, env, convert=lambda policy: policy):
    """There are policies, and each earns on ``env`` what its record says."""
    recorded = [record.mean_return for record in model.records()]
    assert recorded
    assert [play(convert(policy), env) for policy in model.sample_policies()] == pytest.approx(recorded, abs=1e-4)
