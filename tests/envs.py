"""Tiny envs that CAMEO solves in a few thousand steps, and ways to check what it found."""

import copy
import warnings

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_cameo import CAMEO

LENGTH = 10
CUES = np.array([[-1, 0.5], [1, -0.5]], np.float32)


class Cue(gym.Env):
    """
    Each step shows one of two cues, and pays 1 for an action of the cue's parity.

    Four policies get the best return, ``length``. They behave differently, since the observation that ends an episode
    shows the action taken at each cue. ``length=None`` never ends.
    """

    def __init__(self, length=LENGTH, scale=1.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = spaces.Discrete(4)
        self.length, self.scale = length, scale
        self.n_steps = 0
        self.seeds = []

    def observe(self):
        return 5 * (self.taken // 2) if self.time == self.length else CUES[self.cue].copy()

    def pay(self, action):
        return self.scale * float(action % 2 == self.cue)

    def draw(self):
        return int(self.np_random.random() < 0.5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds += [] if seed is None else [seed]
        self.time, self.taken = 0, np.zeros(2, np.float32)
        self.cue = self.draw()
        return self.observe(), {}

    def step(self, action):
        reward, self.taken[self.cue] = self.pay(action), np.ravel(action)[0]
        self.n_steps, self.time = self.n_steps + 1, self.time + 1
        self.cue = self.draw()
        return self.observe(), reward, self.time == self.length, False, {}


class Match(Cue):
    """``Cue`` in any spaces: there are two observations, and each has its right action."""

    def __init__(self, observation_space=None, observations=CUES, action_space=None, actions=(0, 1)):
        super().__init__()
        self.observation_space = self.observation_space if observation_space is None else observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.observations, self.actions = observations, actions

    def observe(self):
        return copy.deepcopy(self.observations[self.cue])

    def pay(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype)), action
        return -float(np.abs(np.asarray(action, float) - self.actions[self.cue]).mean()) + 1


class Faulty(Cue):
    """``fault`` rewrites the result of step number ``at``."""

    def __init__(self, at, fault):
        super().__init__()
        self.at, self.fault = at, fault

    def step(self, action):
        result = super().step(action)
        return self.fault(*result) if self.n_steps == self.at else result


class Flipped(Cue):
    """Pays for just the actions that ``Cue`` does not."""

    def pay(self, action):
        return 1 - super().pay(action)


def set_size(model):
    """How many verified policies there are."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return len(model.records())
        except ValueError:
            return 0


def learn_until(model, done, chunk=1000, limit=100_000):
    """Learn until ``done(model)``, so that no test depends on how quick the search is."""
    for _ in range(limit // chunk):
        if done(model.learn(chunk, reset_num_timesteps=False)):
            return model
    raise AssertionError(f"Not reached in {limit} steps")


def solve(env=None, policy="MlpPolicy", n=1, target_return=LENGTH - 0.5, seed=0, **kwargs):
    """A model with at least ``n`` policies that reach the target."""
    model = CAMEO(policy, Cue() if env is None else env, target_return=target_return, seed=seed, **kwargs)
    return learn_until(model, lambda model: set_size(model) >= n)


def mean_return(policy, env, n_episodes=3, **kwargs):
    """The mean return on a Gymnasium env, under ``predict``'s default arguments."""
    total = 0.0
    for seed in range(n_episodes):
        observation, done = env.reset(seed=seed)[0], False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy.predict(observation, **kwargs)[0])
            total, done = total + reward, terminated or truncated
    return total / n_episodes


def choices(policy):
    """A policy's action at each cue."""
    return tuple(policy.predict(CUES, deterministic=True)[0].tolist())


def solves_cue(policy):
    return [action % 2 for action in choices(policy)] == [0, 1]


def weights(model):
    """The parameters of every verified policy, in an order that does not depend on the evidence."""
    return sorted(policy.parameters_to_vector().tobytes() for policy in model.sample_policies())
