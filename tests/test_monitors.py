"""Callbacks, buffers and logs see what they would with PPO."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from sb3_cameo import CAMEO
from sb3_cameo.rollouts.envs import as_vec_env
from tests.lines import STEPS, STRIDE, Line


class Errand(Line):
    """Every other episode ends by itself, and only then is the time reported."""

    n_episodes = 0

    def reset(self, **kwargs):
        self.n_episodes += 1
        return super().reset(**kwargs)

    def step(self, action):
        observation, reward, *_ = super().step(action)
        arrived = self.n_episodes % 2 == 0 and self.time == 2
        return observation, reward, arrived, False, {"arrival": self.time} if arrived else {}


def scaled():
    return gym.wrappers.TransformReward(Monitor(Line(), info_keywords=("fuel",)), lambda reward: 1000 * reward)


@pytest.mark.parametrize(
    ("make", "n_workers"),
    [(scaled, 0), (lambda: DummyVecEnv([scaled] * 2), 0), (lambda: SyncVectorEnv([scaled] * 2), 0), (scaled, 1)],
)
def test_the_buffer_and_the_log_hold_the_monitors_episodes(make, n_workers, tmp_path):
    model = CAMEO("MlpPolicy", make, n_workers=n_workers, seed=0)
    model.set_logger(configure(str(tmp_path), ["json"]))
    model.learn(200).logger.close()
    assert {(episode["fuel"], episode["l"]) for episode in model.ep_info_buffer} == {(1, STEPS)}
    returns = [episode["r"] for episode in model.ep_info_buffer]
    logged = json.loads((tmp_path / "progress.json").read_text().splitlines()[-1])["rollout/ep_rew_mean"]
    assert logged == pytest.approx(np.mean(returns)) and min(returns) >= -17


@pytest.mark.parametrize(
    "make",
    [
        lambda: Monitor(Errand(), info_keywords=("arrival",)),
        lambda: VecMonitor(DummyVecEnv([Errand] * 2), info_keywords=("arrival",)),
        lambda: VecMonitor(as_vec_env(SyncVectorEnv([Errand] * 2)), info_keywords=("arrival",)),
    ],
)
def test_a_keyword_that_a_cut_episode_lacks_is_nan(make):
    # The NaN would be refused if it reached the cost.
    model = CAMEO("MlpPolicy", make(), max_episode_steps=STEPS, cost="arrival", seed=0).learn(300)
    assert {str(float(episode["arrival"])) for episode in model.ep_info_buffer} == {"2.0", "nan"}


@pytest.mark.parametrize("n_envs", [1, 2])
def test_a_callback_sees_whole_transitions(n_envs):
    model, errors = CAMEO("MlpPolicy", make_vec_env(Line, n_envs), seed=0).learn(101), []

    def check(step, _):
        for index, done in enumerate(step["dones"]):
            before = model._last_obs[index, 0]
            after = step["infos"][index]["terminal_observation"] if done else step["new_obs"][index]
            errors.append(after[0] - before - STRIDE * (step["actions"][index] - 1))
            assert before == 0 or not model._last_episode_starts[index]
        return True

    model.learn(400, check, reset_num_timesteps=False)
    assert errors == [0] * 400
