import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_cameo import CAMEO, MlpPolicy
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import Ending, Job
from sb3_cameo.rollouts.engine import runner_for
from sb3_cameo.rollouts.envs import SingleVecEnv
from sb3_cameo.rollouts.horizon import DEFAULT_CAP, PROBE_STEPS, Horizon
from tests.envs import LENGTH, Cue, solve, solves_cue


class Counter(gym.Env):
    """Shows the time. Action ``a`` ends the episode at step ``lengths[a]``; a negative length truncates."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, lengths, reward=1.0):
        self.lengths, self.reward = lengths, reward

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {"toll": 1000}

    def step(self, action):
        self.time += 1
        length = self.lengths[action]
        info = {"toll": 2} | ({"is_success": np.True_} if self.time == length else {})
        return np.float32([self.time]), self.reward, self.time == length, self.time == -length, info


class Opaque(VecEnv):
    """A VecEnv that can only step and reset all its envs, as those on other simulators do."""

    def __init__(self, env_fns):
        self.inner = DummyVecEnv(env_fns)
        super().__init__(self.inner.num_envs, self.inner.observation_space, self.inner.action_space)

    def reset(self):
        return self.inner.reset()

    def step_async(self, actions):
        self.inner.step_async(actions)

    def step_wait(self):
        return self.inner.step_wait()

    def get_attr(self, attr_name, indices=None):
        if attr_name == "render_mode":
            return [None]
        raise NotImplementedError

    close = set_attr = env_method = env_is_wrapped = None


def run(env, actions, horizon=None, floor=-np.inf, cost=None):
    """One episode for each constant policy in ``actions``, in that order, and the env steps taken for each env."""
    actor = Actor(MlpPolicy(env.observation_space, env.action_space, net_arch=[]))
    runner = runner_for(env, env.reset(), actor, horizon or Horizon(), cost)
    rows = [np.float32([0, 0, 0, *np.eye(3)[action]]) for action in actions]
    jobs = [Job(uid, weights, floor) for uid, weights in enumerate(rows)]
    episodes = [episode for finished in runner.run(jobs) for episode in finished]
    return sorted(episodes, key=lambda episode: episode.uid), runner.n_steps / env.num_envs


def check_whole_episodes(make_env):
    """``make_env`` vectorises a function that makes one env."""
    actions = np.random.default_rng(0).integers(3, size=25)
    episodes, _ = run(make_env(lambda: Counter([3, -70, np.inf])), actions, Horizon(fixed=100), cost="toll")
    for episode, action in zip(episodes, actions, strict=True):
        length, ending = [(3, Ending.TERMINATED), (70, Ending.TRUNCATED), (100, Ending.CAPPED)][action]
        assert (episode.total_reward, episode.ending, episode.cost) == (length, ending, 2 * length)
        assert episode.observations.ravel().tolist() == list(range(length + 1))
        assert (episode.actions.tolist(), episode.rewards.tolist()) == ([action] * length, [1] * length)
        assert episode.success == 1 if action == 0 else np.isnan(episode.success)


@pytest.mark.parametrize(("vec_env", "n_envs"), [(DummyVecEnv, 1), (DummyVecEnv, 4), (Opaque, 1), (Opaque, 4)])
def test_each_job_gets_one_whole_episode_of_its_own(vec_env, n_envs):
    check_whole_episodes(lambda make: vec_env([make] * n_envs))


def test_no_env_waits_for_a_longer_episode():
    assert run(DummyVecEnv([lambda: Counter([2, 40, 0])] * 2), [1] + [0] * 20)[1] == 40


def test_an_episode_that_terminates_at_its_limit_is_not_truncated():
    env = SingleVecEnv(gym.wrappers.TimeLimit(Counter([5, 9, 0]), 5))
    assert [episode.ending for episode in run(env, [0, 1])[0]] == [Ending.TERMINATED, Ending.TRUNCATED]


@pytest.mark.parametrize("n_envs", [1, 2])
def test_rewards_are_summed_in_float64(n_envs):
    (episode,), _ = run(DummyVecEnv([lambda: Counter([3000] * 3, np.float32(0.1))] * n_envs), [0])
    assert episode.total_reward == pytest.approx(3000 * float(np.float32(0.1)), rel=1e-12)


@pytest.mark.parametrize("n_envs", [1, 2])
def test_an_episode_below_its_floor_is_abandoned(n_envs):
    (short, long), _ = run(DummyVecEnv([lambda: Counter([4, 500, 0], -1.0)] * n_envs), [0, 1], floor=-10)
    assert (short.ending, long.ending) == (Ending.TERMINATED, Ending.ABANDONED) and -20 <= long.total_reward < -10


@pytest.mark.parametrize("vec_env", [DummyVecEnv, Opaque])
def test_endless_episodes_are_capped_by_default(vec_env):
    episodes, n_steps = run(vec_env([lambda: Counter([np.inf] * 3)] * 2), [0] * 4)
    assert [(episode.total_reward, episode.ending) for episode in episodes] == [(DEFAULT_CAP, Ending.CAPPED)] * 4
    assert n_steps == PROBE_STEPS + DEFAULT_CAP


def test_the_default_cap_leaves_room_for_episodes_that_end():
    episodes, _ = run(SingleVecEnv(Counter([1500, np.inf, 0])), [0, 1, 0])
    assert [episode.total_reward for episode in episodes] == [1500, 3000, 1500]


@pytest.mark.parametrize(("length", "declared"), [(3 * DEFAULT_CAP, False), (PROBE_STEPS + 500, True)])
def test_an_envs_own_limit_is_not_cut_short(length, declared):
    env = gym.wrappers.TimeLimit(Counter([np.inf] * 3), length) if declared else Counter([length] * 3)
    model = CAMEO("MlpPolicy", env, seed=0).learn(2 * length)
    assert [info["l"] for info in model.ep_info_buffer] == [length] * 2


@pytest.mark.parametrize("vec_env", [DummyVecEnv, Opaque])
def test_several_endless_envs_learn(vec_env):
    model = solve(vec_env([lambda: Cue(length=None)] * 3), max_episode_steps=LENGTH)
    assert solves_cue(model) and {record.mean_length for record in model.records()} == {LENGTH}
