"""Envs and wrappers as users write them."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
)

from sb3_cameo import CAMEO
from sb3_cameo.analysis import record_episodes
from sb3_cameo.rollouts import Ending
from sb3_cameo.rollouts.envs import as_vec_env
from tests.lines import STEPS, Line, check_records, fill, play
from tests.test_rollouts import Counter, run

each_mode = pytest.mark.parametrize("mode", AutoresetMode)


class Pair:
    """Two lines stepped together, with only what PPO asks for."""

    num_envs, render_mode = 2, None

    def __init__(self):
        self.lines = [Line(), Line()]
        self.observation_space, self.action_space = self.lines[0].observation_space, self.lines[0].action_space

    def seed(self, seed=None):
        return [seed] * 2

    def reset(self):
        return np.array([line.reset()[0] for line in self.lines])

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, _, dones, infos = zip(
            *map(Line.step, self.lines, self.actions, strict=True), strict=True
        )
        return self.reset() if dones[0] else np.array(observations), np.array(rewards), np.array(dones, int), infos

    def get_attr(self, attr_name, indices=None):
        return [getattr(line, attr_name) for line in self.lines]

    close = set_attr = env_method = env_is_wrapped = None


class Bare(Pair, VecEnv):
    pass


class Mute(Bare):
    def get_attr(self, attr_name, indices=None):
        return None


@pytest.mark.parametrize("make", [Bare, Mute, lambda: VecMonitor(_monitorable())])
def test_a_vec_env_with_only_what_ppo_asks_for(make):
    PPO("MlpPolicy", make(), n_steps=8, batch_size=16, n_epochs=1, seed=0).learn(16)
    model = fill(env := make())
    for _ in range(5):
        play(model, env)
        model.learn(70, lambda *_: True, reset_num_timesteps=False)
    check_records(model, Line())


def _monitorable():
    pair = Pair()
    pair.env_is_wrapped = lambda *_, **__: [False] * 2
    return pair


class Twice(gym.vector.VectorWrapper):
    def step(self, actions):
        _, first, terminated, truncated, _ = self.env.step(actions)
        observations, second, *flags, infos = self.env.step(actions)
        rewards = first + np.where(terminated | truncated, 0, second)
        return observations, rewards, terminated | flags[0], truncated | flags[1], infos


class VecTwice(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        _, first, dones, _ = self.venv.step(self.actions)
        observations, second, later, infos = self.venv.step(self.actions)
        return observations, first + second, dones | later, infos


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_wrapper_that_steps_twice(mode):
    env = as_vec_env(Twice(SyncVectorEnv([lambda: Counter([3, 4, 7])] * 2, autoreset_mode=mode)))
    episodes, _ = run(env, [0, 1, 2] * 4)
    assert [(episode.total_reward, episode.observations[0, 0]) for episode in episodes] == [(3, 0), (4, 0), (7, 0)] * 4


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_an_sb3_wrapper_that_steps_twice(mode):
    makers = [lambda: Counter([4, 40, 0], -1.0)] * 2
    env = VecTwice(DummyVecEnv(makers) if mode is None else as_vec_env(SyncVectorEnv(makers, autoreset_mode=mode)))
    episodes, _ = run(env, [0, 1] * 3, floor=-10)
    assert [(episode.total_reward, episode.ending) for episode in episodes] == [(-4, 0), (-40, 0)] * 3


@pytest.mark.parametrize("wrap", [Twice, lambda env: VecTwice(as_vec_env(env))])
def test_stepping_twice_is_refused_where_episodes_would_run_together(wrap):
    with pytest.raises(ValueError, match="several times"):
        CAMEO("MlpPolicy", wrap(gym.make_vec("CartPole-v1", 2))).learn(100)


def check_stacks(env):
    """Every episode on a stack of two ``Line(5)`` frames starts with a blank frame."""
    policy = CAMEO("MlpPolicy", env, seed=0)
    (episodes,) = record_episodes(policy, env, 6)
    assert [(len(episode.rewards), *episode.observations[0]) for episode in episodes] == [(STEPS, 0, 5)] * 6


@each_mode
@pytest.mark.parametrize("wrap", [lambda env: env, gym.wrappers.vector.RecordEpisodeStatistics])
def test_sb3s_frame_stack_over_a_vector_env(mode, wrap):
    check_stacks(VecFrameStack(as_vec_env(wrap(SyncVectorEnv([lambda: Line(5)] * 2, autoreset_mode=mode))), 2))


class Stacked(gym.vector.VectorWrapper):
    """Two frames, under same-step autoreset. Its ``final_obs`` stays a single frame."""

    def __init__(self, env):
        super().__init__(env)
        self.single_observation_space = gym.spaces.Box(-9, 9, (2,))

    def reset(self, **kwargs):
        self.frame, infos = self.env.reset(**kwargs)
        return np.hstack([0 * self.frame, self.frame]), infos

    def step(self, actions):
        earlier, (self.frame, rewards, terminated, truncated, infos) = self.frame, self.env.step(actions)
        earlier = np.where((terminated | truncated)[:, None], 0, earlier)
        return np.hstack([earlier, self.frame]), rewards, terminated, truncated, infos


def test_a_vector_frame_stack_that_leaves_final_obs_alone():
    check_stacks(Stacked(SyncVectorEnv([lambda: Line(5)] * 2, autoreset_mode=AutoresetMode.SAME_STEP)))


class Lives(gym.Wrapper):
    """``reset()`` starts a new game only if the last is over. With ``drift`` it takes a step, as Atari's does."""

    def __init__(self, env, drift):
        super().__init__(env)
        self.over, self.drift = True, drift

    def reset(self, **kwargs):
        if self.drift and not self.over:
            self.step(1)
        if self.over:
            (self.observation, _), self.over = self.env.reset(), False
        return self.observation, {}

    def step(self, action):
        self.observation, reward, terminated, truncated, info = self.env.step(action)
        self.over = terminated or truncated
        return self.observation, reward, terminated, truncated, info


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("drift", [False, True])
def test_no_policy_inherits_an_abandoned_game(n_envs, drift):
    def make():
        game = Counter([60] * 3, -1.0)
        return Lives(Monitor(game) if drift else game, drift)

    episodes, _ = run(DummyVecEnv([make] * n_envs), [0] * 9, floor=-10)
    assert {episode.observations[0, 0] for episode in episodes} == {0}
    assert {episode.total_reward for episode in episodes if episode.ending != Ending.ABANDONED} == {-60}


@pytest.mark.parametrize(
    "factory", [lambda: SubprocVecEnv([Line]), lambda: AsyncVectorEnv([Line])], ids=["SB3", "Gymnasium"]
)
def test_workers_whose_envs_start_processes(factory):
    model = CAMEO("MlpPolicy", factory, n_workers=1, seed=0)
    with closing(model.get_env()):
        assert {episode["l"] for episode in model.learn(100).ep_info_buffer} == {STEPS}
