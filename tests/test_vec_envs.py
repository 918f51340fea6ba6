import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_cameo import CAMEO
from sb3_cameo.rollouts.envs import reward_threshold, time_limit
from tests.envs import CUES, LENGTH, Cue, Faulty, Match, learn_until, set_size, solve, solves_cue

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Delayed(Cue):
    """Pays for the cue shown one step earlier, so it needs a frame stack."""

    def pay(self, action):
        reward, self.earlier = float(self.time == 0 or action % 2 == self.earlier), self.cue
        return reward


def shifted():
    return Match(observations=500 + 40 * CUES)


def workers(make_env, n_envs=2):
    return SubprocVecEnv([make_env] * n_envs, "fork")


def test_subprocesses_learn_and_count():
    env = VecMonitor(workers(lambda: Cue(length=None)))
    model = solve(env, max_episode_steps=LENGTH)
    assert solves_cue(model) and model.num_timesteps == sum(env.get_attr("n_steps"))
    env.close()


def test_a_workers_env_may_hold_a_lambda():
    env = workers(lambda: Monitor(gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward)))
    assert CAMEO("MlpPolicy", env, seed=0).learn(100).num_timesteps == 100
    assert (time_limit(env), reward_threshold(env)) == (500, 475)
    env.close()


def test_workers_go_on_after_an_interrupt_in_mid_step(monkeypatch):
    env = workers(Cue)
    model = CAMEO("MlpPolicy", env, seed=0)

    def interrupt():
        env.remotes[0].recv()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(env, "step_wait", interrupt)
        model.learn(100)
    assert [info["l"] for info in model.learn(100).ep_info_buffer] == [LENGTH] * 10
    env.close()
    with pytest.raises(RuntimeError, match="set_env"):
        model.learn(100)
    model.set_env(Cue())
    assert model.learn(100).num_timesteps == 100


def test_frame_stacks_are_cleared_when_an_episode_is_cut():
    def stacked(length):
        return VecMonitor(VecFrameStack(DummyVecEnv([lambda: Delayed(length)] * 3), 2))

    def check(local, _):
        for observation, done, info in zip(local["new_obs"], local["dones"], local["infos"], strict=True):
            assert observation[:2].any() != done
            assert not done or (info["terminal_observation"].all() and info["episode"]["l"] <= LENGTH)
        return True

    model = solve(stacked(None), max_episode_steps=LENGTH).learn(500, check)
    assert evaluate_policy(model, stacked(LENGTH), 6)[0] >= LENGTH - 1


def test_vec_normalize_scores_raw_rewards_and_policies_act_as_verified(tmp_path):
    env = VecNormalize(make_vec_env(shifted, 2))
    model = solve(env)
    first, mean = model.sample_policies(), env.obs_rms.mean.copy()
    evaluation = EvalCallback(VecNormalize(make_vec_env(shifted), training=False), eval_freq=500)
    model.learn(1000, evaluation)
    assert evaluation.last_mean_reward == LENGTH and np.array_equal(env.obs_rms.mean, mean)
    assert {record.mean_return for record in model.records()} == {LENGTH}
    env.save(tmp_path / "statistics")
    reloaded = VecNormalize.load(tmp_path / "statistics", make_vec_env(shifted))
    for policy in first + model.sample_policies():
        assert evaluate_policy(policy, reloaded, 3)[0] == LENGTH


def test_the_model_carries_the_statistics_to_a_new_wrapper(tmp_path):
    solve(VecNormalize(make_vec_env(shifted))).save(tmp_path / "model")
    env = VecNormalize(make_vec_env(shifted, 2))
    assert evaluate_policy(CAMEO.load(tmp_path / "model", env), env, 4)[0] == LENGTH
    model, env = CAMEO.load(tmp_path / "model"), VecNormalize(make_vec_env(shifted))
    model.set_env(env)
    assert evaluate_policy(model, env, 4)[0] == LENGTH and not env.training
    model.set_env(shifted())
    assert evaluate_policy(model, model.get_env(), 4)[0] == LENGTH == model.learn(500).records(1)[0].mean_return


def test_observations_are_never_normalised_twice():
    model = solve()
    with pytest.raises(ValueError, match="norm_obs=False"):
        model.set_env(VecNormalize(make_vec_env(Cue)))
    with pytest.raises(ValueError, match="normalised twice"):
        model.set_env(VecNormalize(VecNormalize(make_vec_env(Cue))))
    model.set_env(VecNormalize(make_vec_env(Cue), norm_obs=False))
    assert model.learn(500).records(1)[0].mean_return == LENGTH


def test_vec_normalize_on_part_of_a_dict():
    space = spaces.Dict(cue=Cue().observation_space, other=spaces.Discrete(2))
    env = make_vec_env(lambda: Match(space, [{"cue": 500 + cue, "other": 1} for cue in CUES]), 2)
    env = VecNormalize(env, norm_obs_keys=["cue"])
    assert evaluate_policy(solve(env, "MultiInputPolicy", max_episode_steps=5, target_return=4.5), env, 4)[0] == LENGTH


def test_a_nan_during_warm_up_does_not_stay_in_the_statistics():
    env = VecNormalize(make_vec_env(lambda: Faulty(15, lambda observation, *rest: (observation * np.nan, *rest))))
    model = CAMEO("MlpPolicy", env, target_return=LENGTH - 0.5, seed=0)
    with pytest.raises(ValueError, match="NaN observation"):
        model.learn(100)
    assert evaluate_policy(learn_until(model, set_size), env, 3)[0] == LENGTH


def test_a_monitor_that_refuses_early_resets():
    model = solve(DummyVecEnv([lambda: Monitor(Cue(), allow_early_resets=False)] * 3))
    assert solves_cue(model)
    with pytest.raises(RuntimeError, match="allow_early_resets=True"):
        model.learn(10)
