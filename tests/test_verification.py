"""Verified policies against their exact mean returns. benchmarks/verification.py runs more seeds and targets."""

import gymnasium as gym
import numpy as np

from benchmarks.verification import ENVS, MAX_SHARE_BELOW, HiddenTable, true_returns


def test_few_verified_policies_are_truly_below_the_target():
    # A short time limit keeps this quick. The best policy then reaches the goal in 35% of episodes.
    env, target = gym.make(**ENVS["FrozenLake"], max_episode_steps=30), 0.1
    means = np.concatenate([true_returns(env, target, 80_000, seed) for seed in range(3)])
    assert len(means) >= 20 and (means < target).mean() <= MAX_SHARE_BELOW


def test_a_target_above_the_optimum_returns_nothing():
    assert len(true_returns(gym.make(**ENVS["FrozenLake"]), 0.8, 30_000, seed=0)) == 0


def test_the_learner_cannot_read_the_table():
    env = HiddenTable(gym.make(**ENVS["CliffWalking"]))
    assert not env.has_wrapper_attr("P") and env.reset(seed=0)[0] == 36
