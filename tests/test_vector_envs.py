"""Gymnasium's vector envs."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_cameo import CAMEO
from sb3_cameo.analysis import profile
from sb3_cameo.rollouts import Ending
from sb3_cameo.rollouts.cutting import can_reset_one
from sb3_cameo.rollouts.envs import as_vec_env, reward_threshold, time_limit
from tests.envs import CUES, LENGTH, Cue, Faulty, Match, learn_until, set_size, solve, solves_cue, weights
from tests.test_callbacks import Recorder
from tests.test_rollouts import Counter, check_whole_episodes, run

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:.*precision lowered")
each_mode = pytest.mark.parametrize("mode", AutoresetMode)


def sync(make=Cue, mode=AutoresetMode.NEXT_STEP, n_envs=3, **kwargs):
    return SyncVectorEnv([make] * n_envs, autoreset_mode=mode, **kwargs)


@each_mode
@pytest.mark.parametrize(
    "vectorise",
    [
        sync,
        lambda make, mode: sync(make, mode, 1, copy=False),
        lambda make, mode: AsyncVectorEnv([make] * 2, context="fork", autoreset_mode=mode),
        lambda make, mode: wrappers.RecordEpisodeStatistics(sync(make, mode)),
        lambda make, mode: wrappers.DictInfoToList(sync(make, mode)),
    ],
    ids=["sync", "no copy", "async", "stateful wrapper", "list of infos"],
)
def test_each_job_gets_one_whole_episode_of_its_own(vectorise, mode):
    check_whole_episodes(lambda make: as_vec_env(vectorise(make, mode)))


@each_mode
def test_abandoning_and_a_cost_function(mode):
    env = as_vec_env(sync(lambda: Counter([4, 500, 0], -1.0), mode))
    episodes, _ = run(env, [0, 1] * 5, floor=-10, cost=lambda info: info["toll"])
    assert [episode.ending for episode in episodes] == [Ending.TERMINATED, Ending.ABANDONED] * 5
    assert all(episode.cost == -2 * episode.total_reward <= 40 for episode in episodes)


def test_a_reset_step_earns_nothing_under_a_reward_wrapper():
    env = as_vec_env(wrappers.TransformReward(sync(lambda: Counter([4] * 3)), lambda rewards: rewards + 1))
    assert [episode.total_reward for episode in run(env, [0] * 9)[0]] == [8] * 9


@each_mode
def test_steps_are_counted_and_shown_to_callbacks(mode):
    env, recorder = sync(mode=mode), Recorder()
    model = CAMEO("MlpPolicy", env, seed=0).learn(500, recorder)
    assert 500 <= model.num_timesteps == sum(env.get_attr("n_steps")) < 503
    infos = [pair for _, seen in recorder.steps for pair in zip(seen["dones"], seen["infos"], strict=True)]
    assert sum("cameo.reset" not in info for _, info in infos) == model.num_timesteps
    assert all(done == ("terminal_observation" in info) == ("episode" in info) for done, info in infos)
    assert {info["episode"]["l"] for done, info in infos if done} == {LENGTH}


@each_mode
def test_learning_and_what_follows_it(mode):
    model = solve(sync(mode=mode), n=3)
    assert all(map(solves_cue, model.sample_policies() + model.generate_policies(2)))
    assert evaluate_policy(model, model.get_env(), 6, return_episode_rewards=True) == ([LENGTH] * 6, [LENGTH] * 6)
    (record,) = profile(model, sync(mode=mode), 7)
    assert (record.mean_return, record.mean_length) == (LENGTH, LENGTH)
    model.save(file := io.BytesIO())
    model = CAMEO.load(file, sync(mode=mode, n_envs=5))
    assert model.n_envs == 5 and solves_cue(model.learn(500))
    model.set_env(sync(mode=mode, n_envs=2))
    assert model.n_envs == 2 and solves_cue(model.learn(500))


def test_the_same_seed_gives_the_same_policies():
    assert weights(solve(sync())) == weights(solve(sync))


def test_from_model_with_its_statistics():
    trained = PPO("MlpPolicy", VecNormalize(make_vec_env(Cue)), n_steps=64, learning_rate=3e-3, gamma=0, seed=0)
    trained.learn(1024)
    model = learn_until(CAMEO.from_model(trained, sync(), seed=0), set_size)
    assert model.n_envs == 3 and model.records()[0].mean_length == LENGTH


def test_dict_and_image_observations():
    space = spaces.Dict(cue=Cue().observation_space, image=spaces.Box(0, 255, (36, 36, 1), np.uint8))
    observations = [{"cue": cue, "image": np.zeros((36, 36, 1), np.uint8)} for cue in CUES]
    env = sync(lambda: Match(space, observations), "SameStep")
    assert solve(env, "MultiInputPolicy", max_episode_steps=3, target_return=2.5).records()[0].mean_return == 3


def test_a_nan_is_named():
    env = sync(lambda: Faulty(LENGTH, lambda observation, *rest: (observation * np.nan, *rest)), "SameStep")
    with pytest.raises(ValueError, match="NaN observation"):
        CAMEO("MlpPolicy", env).learn(100)


@pytest.mark.parametrize("kind", ["vector_entry_point", "sync", "async"])
def test_the_time_limit_and_threshold_are_found(kind):
    options = {"vector_kwargs": {"context": "fork"}} if kind == "async" else {}
    env = as_vec_env(gym.make_vec("CartPole-v1", 2, kind, max_episode_steps=77, **options))
    assert (time_limit(env), reward_threshold(env), can_reset_one(env)) == (77, 475, kind != "vector_entry_point")
    assert env.get_attr("gravity") == [9.8] * 2 and not env.has_attr("missing")
    env.close()


def test_subprocesses_left_in_mid_step_are_reported():
    env = AsyncVectorEnv([Cue], context="fork")
    model = CAMEO("MlpPolicy", env).learn(10)
    env.step_async([0])
    with pytest.raises(RuntimeError, match="set_env"):
        model.learn(10)
    env.step_wait()
    env.close()


def starts_upright(episode):
    assert np.abs(episode.observations[0]).max() <= 0.05
    # Euler's step ties each observation to the one before it.
    assert np.diff(episode.observations[:, 0]) == pytest.approx(0.02 * episode.observations[:-1, 1], abs=1e-6)
    assert episode.total_reward == len(episode.rewards)
    return episode.observations.mean(0)


@pytest.mark.parametrize("cap", [None, 30])
def test_native_cartpole_gives_whole_episodes(cap):
    check_cartpole(gym.make_vec("CartPole-v1", 32), cap)


def check_cartpole(env, cap):
    model = CAMEO("MlpPolicy", env, behaviour=starts_upright, max_episode_steps=cap, stats_window_size=9999, seed=0)
    for _ in range(4):
        model.learn(2000, reset_num_timesteps=False)
        env.step(np.zeros(32, int))
    assert 20 < max(info["l"] for info in model.ep_info_buffer) <= (cap or 500)
