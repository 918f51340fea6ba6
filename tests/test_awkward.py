import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_cameo import CAMEO
from tests.envs import CUES, LENGTH, Cue, Match, choices, learn_until, mean_return, set_size, solve, solves_cue


class Unseeded(Cue):
    def __init__(self):
        super().__init__()
        self.own = np.random.default_rng(0)

    def draw(self):
        return int(self.own.random() < 0.5)


class Catastrophe(Cue):
    """Actions 2 and 3 pay a tenth more, but one time in 100 they cost 100: a loss of 0.9 a step on average."""

    def pay(self, action):
        return super().pay(action) + (action >= 2) * (0.1 - 100 * (self.np_random.random() < 0.01))


class ReusedBuffer(Cue):
    def __init__(self):
        super().__init__()
        self.buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = CUES[self.cue]
        return self.buffer


def solve_without_target(env, best=LENGTH, n=2, **kwargs):
    model = CAMEO("MlpPolicy", env, seed=0, **kwargs)
    return learn_until(model, lambda model: set_size(model) >= n and model.records(1)[0].mean_return >= 0.99 * best)


def test_an_env_that_ignores_its_seed():
    assert all(map(solves_cue, solve_without_target(Unseeded()).sample_policies()))


@pytest.mark.parametrize("target_return", [LENGTH - 0.5, None])
def test_rare_catastrophes_are_found_out(target_return):
    model = CAMEO("MlpPolicy", make_vec_env(Catastrophe, 4), target_return=target_return, seed=0)
    sets = []
    for _ in range(16):
        if set_size(model.learn(5000, reset_num_timesteps=False)):
            sets.append([choices(policy) for policy in model.sample_policies()])
    assert sets and all(members == [(0, 1)] for members in sets)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_unit_of_reward_does_not_matter(scale):
    model = solve_without_target(Cue(scale=scale), LENGTH * scale)
    assert all(map(solves_cue, model.sample_policies()))
    assert model.records(1)[0].mean_return == pytest.approx(LENGTH * scale)


@pytest.mark.parametrize("reward", [0.0, -3.0])
def test_with_constant_rewards_every_policy_meets_that_target(reward):
    env = Cue()
    env.pay = lambda action: reward
    model = solve(env, n=3, target_return=reward * LENGTH)
    assert {record.mean_return for record in model.records()} == {reward * LENGTH}
    assert all(np.isfinite(policy.parameters_to_vector()).all() for policy in model.sample_policies())


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_observations_in_wild_units_with_constant_coordinates(unit):
    class Wild(Match):
        def observe(self):
            return np.float32([unit * (10 + self.cue), self.np_random.normal() / unit, 0, 1e5])

    space = spaces.Box(-np.inf, np.inf, (4,))
    assert all(mean_return(policy, Wild(space), 10) >= LENGTH - 1 for policy in solve(Wild(space)).sample_policies())


def test_one_step_episodes():
    assert all(map(solves_cue, solve_without_target(Cue(length=1), best=1).sample_policies()))


def test_episodes_that_never_end():
    model = learn_until(CAMEO("MlpPolicy", Cue(length=None), target_return=950, seed=0), set_size, 10_000, 400_000)
    assert solves_cue(model) and model.records(1)[0].mean_length == 1000


@pytest.mark.parametrize("n_envs", [None, 2])
def test_an_env_that_reuses_its_observation_buffer(n_envs):
    def behaviour(episode):
        assert episode.rewards.tolist() == (episode.actions % 2 == (episode.observations[:-1, 0] > 0)).tolist()
        return np.isin(range(4), episode.actions)

    env = ReusedBuffer() if n_envs is None else make_vec_env(ReusedBuffer, n_envs)
    assert all(map(solves_cue, solve(env, n=2, behaviour=behaviour).sample_policies()))
