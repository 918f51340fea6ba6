import csv
import json

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_cameo import CAMEO, UnsolvedWarning
from tests.envs import LENGTH, Cue, Faulty, learn_until, set_size, solve, solves_cue, weights

SEARCH_KEYS = {"train/acceptance_rate", "train/temperature", "train/curiosity_error"}
SEARCH_KEYS |= {"set/size", "set/best_return", "set/level", "set/diversity"}
SB3_KEYS = {"rollout/ep_rew_mean", "rollout/ep_len_mean", "time/fps"}
TEXT_KEYS = {"time/iterations", "time/episodes", "time/time_elapsed", "time/total_timesteps"}


class Recorder(callbacks.BaseCallback):
    def __init__(self, stop_at=None, stop_with=False):
        super().__init__()
        self.stop_at, self.stop_with = stop_at, stop_with
        self.events, self.steps = [], []

    def _on_training_start(self):
        self.events.append(("start", self.locals["total_timesteps"]))

    def _on_rollout_start(self):
        self.events.append("rollout start")

    def _on_step(self):
        self.steps.append((self.num_timesteps, dict(self.locals)))
        return self.stop_with if self.n_calls == self.stop_at else True

    def _on_rollout_end(self):
        self.events.append("rollout end")

    def _on_training_end(self):
        self.events.append("end")


@pytest.mark.parametrize("n_envs", [1, 3, 20])
def test_every_step_is_counted_and_shown_once(n_envs):
    env, recorder = make_vec_env(Cue, n_envs), Recorder()
    model = CAMEO("MlpPolicy", env, n_chains=4, seed=0).learn(2003, recorder)
    assert model.num_timesteps == sum(env.get_attr("n_steps"))
    assert 2003 <= model.num_timesteps < 2003 + n_envs
    assert [count for count, _ in recorder.steps] == list(range(n_envs, model.num_timesteps + 1, n_envs))
    for _, seen in recorder.steps:
        assert {len(seen[name]) for name in ("dones", "infos", "new_obs", "rewards", "actions")} == {n_envs}
    start, *rounds, end = recorder.events
    assert (start, end) == (("start", 2003), "end")
    assert rounds and rounds == ["rollout start", "rollout end"] * (len(rounds) // 2)


@pytest.mark.parametrize("cap", [None, 7])
def test_one_env_shows_callbacks_what_a_batch_would(cap):
    class Stepped(DummyVecEnv):
        """A subclass is stepped through its own methods."""

    def shown(vec_env):
        recorder = Recorder()
        CAMEO("MlpPolicy", make_vec_env(Cue, vec_env_cls=vec_env), max_episode_steps=cap, seed=0).learn(20, recorder)
        for _, seen in recorder.steps:
            seen["infos"][0].get("episode", {}).pop("t", None)
        return [
            [seen[name] for name in ("dones", "infos", "new_obs", "rewards", "actions")] for _, seen in recorder.steps
        ]

    np.testing.assert_equal(shown(DummyVecEnv), shown(Stepped))


def test_every_ending_carries_the_monitors_summary():
    recorder = Recorder()
    CAMEO("MlpPolicy", Cue(length=None), max_episode_steps=7, seed=0).learn(70, recorder)
    ends = [seen["infos"][0] for _, seen in recorder.steps if seen["dones"][0]]
    assert [info["episode"]["l"] for info in ends] == [7] * 10
    assert sum(info["episode"]["r"] for info in ends) == sum(seen["rewards"][0] for _, seen in recorder.steps)


@pytest.mark.parametrize("falsy", [False, None, np.False_, th.tensor(False)])
def test_any_falsy_return_stops_at_once(falsy):
    env, recorder = make_vec_env(Cue, 2), Recorder(17, falsy)
    model = CAMEO("MlpPolicy", env, seed=0).learn(1000, recorder)
    assert model.num_timesteps == sum(env.get_attr("n_steps")) == 34
    assert recorder.events[-1] == "end" and "callback" in model.stop_reason
    assert [info["l"] for info in model.ep_info_buffer] == [LENGTH] * 2


def test_eval_and_checkpoint_callbacks_see_a_whole_model_and_change_nothing(tmp_path):
    evaluation = callbacks.EvalCallback(
        Monitor(Cue()), callbacks.StopTrainingOnRewardThreshold(LENGTH), eval_freq=333, best_model_save_path=tmp_path
    )
    model = CAMEO("MlpPolicy", Cue(), seed=0)
    model.learn(100_000, [evaluation, callbacks.CheckpointCallback(333, tmp_path)])
    assert model.num_timesteps < 100_000 and solves_cue(CAMEO.load(tmp_path / "best_model"))
    last = CAMEO.load(tmp_path / f"rl_model_{model.num_timesteps}_steps", Cue())
    assert solves_cue(last) and solves_cue(last.learn(500))
    assert weights(model) == weights(CAMEO("MlpPolicy", Cue(), seed=0).learn(model.num_timesteps))


def test_the_other_stock_callbacks(tmp_path):
    model = CAMEO("MlpPolicy", Cue(), seed=0)
    assert model.learn(1000, callbacks.StopTrainingOnMaxEpisodes(7)).num_timesteps == 7 * LENGTH
    recorder = Recorder()
    model.learn(350, callbacks.EveryNTimesteps(100, recorder))
    assert [count for count, _ in recorder.steps] == [100, 200, 300]
    patience = callbacks.StopTrainingOnNoModelImprovement(2)
    model.learn(100_000, callbacks.EvalCallback(Monitor(Cue(scale=0)), callback_after_eval=patience, eval_freq=50))
    assert model.num_timesteps == 200
    assert model.learn(100, lambda local, _: local["self"].num_timesteps < 5).num_timesteps == 5
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(10, callbacks.LogEveryNTimesteps(3), log_interval=None)
    with (tmp_path / "progress.csv").open() as file:
        assert [row["time/total_timesteps"] for row in csv.DictReader(file)] == ["3", "6", "9"]


@pytest.mark.parametrize("vectorised", [False, True])
def test_evaluating_on_the_training_env_spoils_no_episode(vectorised):
    env = make_vec_env(Cue) if vectorised else Monitor(gym.wrappers.TimeLimit(Cue(length=None), LENGTH))
    model = CAMEO("MlpPolicy", env, stats_window_size=1000, seed=0)
    with pytest.warns(UserWarning, match="used the training env"):
        model.learn(1000, callbacks.EvalCallback(env, eval_freq=105, n_eval_episodes=1))
    assert {info["l"] for info in model.ep_info_buffer} == {LENGTH}


def test_a_callback_can_replace_the_env():
    old, new = Cue(), Cue()

    def swap(local, _):
        if local["self"].num_timesteps == 25:
            local["self"].set_env(new)
        return True

    CAMEO("MlpPolicy", old, seed=0).learn(100, swap)
    assert (old.n_steps, new.n_steps) == (25, 75)


def test_progress_bar(capsys):
    CAMEO("MlpPolicy", make_vec_env(Cue, 2), seed=0).learn(300, progress_bar=True)
    assert "300/300" in "".join(capsys.readouterr())


def test_many_short_calls_make_progress_on_longer_episodes():
    env = Cue(length=50)
    model = CAMEO("MlpPolicy", env, target_return=49, seed=0)
    assert solves_cue(learn_until(model, set_size, chunk=37))
    assert len(env.seeds) == 1 and model.num_timesteps == env.n_steps


def test_using_the_env_between_calls_spoils_no_episode():
    env = Cue()
    model = CAMEO("MlpPolicy", env, seed=0)
    for _ in range(10):
        model.learn(25, reset_num_timesteps=False)
        env.step(0)
    assert [info["l"] for info in model.ep_info_buffer] == [LENGTH] * 20


def test_resetting_the_counters_keeps_the_set():
    model = solve()
    before = weights(model)
    assert model.learn(5).num_timesteps == 5 and weights(model) == before
    assert model.learn(5, reset_num_timesteps=False).num_timesteps == 10


def test_logs_reach_every_format(tmp_path):
    model = solve(n=2)
    model.set_logger(configure(str(tmp_path), ["csv", "json", "tensorboard"]))
    model.learn(2000, log_interval=1)
    last = json.loads((tmp_path / "progress.json").read_text().splitlines()[-1])
    assert last.keys() >= SEARCH_KEYS | SB3_KEYS | TEXT_KEYS
    assert (last["set/size"], last["set/best_return"], last["time/total_timesteps"]) == (set_size(model), LENGTH, 2000)
    assert (
        last["rollout/ep_len_mean"] == LENGTH and 0 <= last["train/acceptance_rate"] <= 1 and last["set/diversity"] > 0
    )
    with (tmp_path / "progress.csv").open() as file:
        assert set(csv.DictReader(file).fieldnames) == last.keys()
    assert set(EventAccumulator(str(tmp_path)).Reload().Tags()["scalars"]) == last.keys() - TEXT_KEYS


def test_logs_before_any_episode_and_success_rate(tmp_path, capsys):
    env = Faulty(LENGTH, lambda *result: (*result[:4], {"is_success": True}))
    with pytest.warns(UnsolvedWarning, match="it used its budget"):
        model = CAMEO("MlpPolicy", env, tensorboard_log=str(tmp_path), verbose=1, seed=0).learn(3)
    printed = capsys.readouterr().out
    assert "total_timesteps" in printed and "ep_rew_mean" not in printed
    model.learn(LENGTH, reset_num_timesteps=False)
    assert EventAccumulator(str(tmp_path / "CAMEO_1")).Reload().Scalars("rollout/success_rate")[-1].value == 1
    capsys.readouterr()
    model.learn(200, log_interval=None)
    assert "total_timesteps" not in capsys.readouterr().out
