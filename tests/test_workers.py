"""``n_workers``. A process takes seconds to start, so most tests put real workers on hosts in this process."""

import io
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from sb3_cameo import CAMEO
from sb3_cameo.rollouts import Job, horizon
from sb3_cameo.rollouts.workers import team
from sb3_cameo.rollouts.workers.hosts import ProcessHost, WorkerDied
from sb3_cameo.search.progress import Progress
from tests.envs import CUES, LENGTH, Cue, Faulty, Match, learn_until, set_size, solve, solves_cue, weights
from tests.test_callbacks import Recorder
from tests.workers import Tally, check_learning_and_faults, running, steps_taken


def test_processes_learn_and_survive_faults(tmp_path):
    check_learning_and_faults(tmp_path)


def test_a_death_in_the_middle_of_a_reply_is_noticed():
    class HalfAReply:
        def __reduce__(self):
            # It announces 1,000 bytes, sends three, and dies.
            pipe = "next(x for x in __import__('gc').get_objects() if type(x).__name__ == 'Connection')"
            return exec, (f"import os; os.write({pipe}.fileno(), (1000).to_bytes(4) + b'abc'); os._exit(1)",)

    host = ProcessHost()
    with pytest.raises(WorkerDied) as caught:
        host.receive(host.send(pickle.dumps(HalfAReply())), timeout=120)
    host.kill()
    assert "during message" in str(caught.value.__cause__)


SCRIPT = """
import os, pathlib, signal, sys, gymnasium as gym, torch
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
from sb3_cameo import CAMEO
from tests.workers import Tally

class Mine(Tally):
    def step(self, action):
        assert torch.get_num_threads() == 1 and os.environ["OPENBLAS_NUM_THREADS"] == "1"
        return super().step(action)

gym.register("Mine-v0", "__main__:Mine", kwargs={"folder": pathlib.Path(sys.argv[1])})
CAMEO("MlpPolicy", "Mine-v0", n_workers=1).learn(10**9, lambda *_: print(flush=True) or True)
"""


@pytest.mark.parametrize("ending", ["Ctrl-C", "kill"])
def test_no_process_outlives_a_script(ending, tmp_path):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", SCRIPT, tmp_path], cwd=Path(__file__).parent.parent, **options) as run:
        assert run.stdout.readline(), run.stderr.read()
        family = [child.pid for child in running([run.pid])[0].children(recursive=True)]
        os.killpg(run.pid, signal.SIGINT) if ending == "Ctrl-C" else run.kill()
        errors = run.communicate(timeout=120)[1]
    assert set(steps_taken(tmp_path)) <= set(family) and not running(family, 60)
    assert ending == "kill" or (errors.count("Traceback") == 1 and "\nKeyboardInterrupt\n" in errors)


def vectorised(make):
    return gym.vector.SyncVectorEnv([make] * 4)


@pytest.mark.parametrize(("wrap", "n_envs"), [(lambda make: make(), 1), (vectorised, 4)])
def test_steps_are_counted_and_the_budget_is_kept(inline, tmp_path, wrap, n_envs):
    model, recorder = CAMEO("MlpPolicy", lambda: wrap(lambda: Tally(tmp_path)), n_workers=3, seed=0), Recorder()
    model.learn(4321, recorder)
    assert 4321 <= model.num_timesteps == sum(steps_taken(tmp_path).values()) < 4321 + n_envs
    assert (inline.n_started, inline.alive) == (3, set())
    infos = [info for _, seen in recorder.steps for info in seen["infos"]]
    assert len(infos) == sum(seen["dones"].sum() for _, seen in recorder.steps) > 400
    assert {info["episode"]["l"] for info in infos if "cameo.cut" not in info} == {LENGTH}


def test_callbacks_can_stop_evaluate_and_save(inline, tmp_path):
    model = CAMEO("MlpPolicy", lambda: Tally(tmp_path), n_workers=2, seed=0)
    model.learn(100_000, Recorder(stop_at=7))
    assert "callback" in model.stop_reason and model.num_timesteps == sum(steps_taken(tmp_path).values()) <= 11 * 500
    stop = callbacks.StopTrainingOnRewardThreshold(LENGTH)
    model.learn(100_000, callbacks.EvalCallback(model.get_env(), stop, eval_freq=2, best_model_save_path=tmp_path))
    assert model.num_timesteps < 100_000 and solves_cue(CAMEO.load(tmp_path / "best_model"))
    assert 100 * LENGTH <= model.learn(100_000, callbacks.StopTrainingOnMaxEpisodes(100)).num_timesteps < 5000
    assert not inline.alive


@pytest.mark.filterwarnings("ignore:CAMEO stopped")
def test_an_open_ended_run_counts_the_tasks_in_flight(inline, tmp_path, monkeypatch):
    monkeypatch.setattr(Progress, "reason_to_stop", lambda progress, *_: progress.steps >= 2000 and "enough")
    model = CAMEO("MlpPolicy", lambda: Tally(tmp_path), n_workers=2, seed=0)
    assert model.learn().num_timesteps == sum(steps_taken(tmp_path).values()) < 10_000 and not inline.alive


def test_the_same_seed_gives_the_same_policies(inline):
    assert weights(solve(Cue, n_workers=2)) == weights(solve(Cue, n_workers=2))


def test_workers_wait_between_resumed_calls_but_not_for_ever(inline, monkeypatch):
    model = CAMEO("MlpPolicy", lambda: Cue(length=50), n_workers=2, target_return=49, seed=0)
    assert solves_cue(learn_until(model, set_size, chunk=37)) and inline.n_started == len(inline.alive) == 2
    model.close()
    assert not inline.alive
    monkeypatch.setattr(team, "LINGER", 0)
    model.learn(100, reset_num_timesteps=False)
    for timer in threading.enumerate():
        if isinstance(timer, threading.Timer) and timer.interval == 0:
            timer.join()
    assert not inline.alive and solves_cue(model.learn(100, reset_num_timesteps=False))


@pytest.mark.filterwarnings("ignore:A worker died")
@pytest.mark.parametrize("make", [Cue, lambda: vectorised(Cue)])
def test_each_job_is_finished_once_though_workers_die(inline, make):
    inline.fatal = (2, 9, 16)
    model = CAMEO("MlpPolicy", make, n_workers=3, seed=0)
    runner, blank = model._new_runner(), np.zeros(model._search.actor.n_weights, np.float32)
    episodes = [episode for batch in runner.run([Job(i // 3, blank) for i in range(900)]) for episode in batch]
    runner.drain()
    assert Counter(episode.uid for episode in episodes + runner.collect()) == dict.fromkeys(range(300), 3)
    assert inline.n_started == 6 and {len(episode.rewards) for episode in episodes} == {LENGTH}


def test_workers_that_keep_dying_are_given_up(inline):
    inline.fatal = range(10**6)
    with pytest.warns(UserWarning, match="A worker died"), pytest.raises(RuntimeError, match="n_workers=0"):
        CAMEO("MlpPolicy", Cue, n_workers=2).learn(1000)
    assert not inline.alive


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def raise_awkward(*_):
    raise Awkward("cannot", "travel")


@pytest.mark.parametrize(
    ("fault", "error", "text"),
    [
        (raise_awkward, RuntimeError, "(?s)raise_awkward.*cannot travel"),
        (lambda observation, _, *rest: (observation, np.nan, *rest), ValueError, "NaN reward"),
    ],
)
def test_errors_arrive(inline, fault, error, text):
    model = CAMEO("MlpPolicy", lambda: Faulty(5, fault), n_workers=1)
    with pytest.raises(error, match=text):
        model.learn(100)
    assert model.num_timesteps == 4 + (error is ValueError) and not inline.alive


def test_costs_behaviours_and_the_cap_reach_the_workers(inline):
    options = {"cost": lambda info: 2, "behaviour": lambda episode: np.isin(range(4), episode.actions)}
    model = solve(lambda: Cue(length=None), n=2, n_workers=2, max_episode_steps=LENGTH, **options)
    assert {(record.mean_length, record.mean_cost, len(record.behaviour)) for record in model.records()} == {
        (LENGTH, 2 * LENGTH, 4)
    }


def test_workers_share_the_default_cap(inline, monkeypatch):
    monkeypatch.setattr(horizon, "PROBE_STEPS", 700)
    monkeypatch.setattr(horizon, "DEFAULT_CAP", 20)
    # With no Monitor, the buffer holds the episodes as they were judged.
    model = CAMEO("MlpPolicy", lambda: DummyVecEnv([lambda: Cue(length=None)]), n_workers=2, seed=0).learn(3000)
    assert {info["l"] for info in model.ep_info_buffer} == {20}
    model.save(file := io.BytesIO())
    assert len(CAMEO.load(file, lambda: Cue(length=None)).learn(40).ep_info_buffer) == 2


class Scramble(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.linear = nn.Linear(2, 8)

    def forward(self, observations):
        return self.linear(observations)


def test_workers_use_the_models_extractor(inline):
    model = solve(Cue, n=2, n_workers=2, policy_kwargs={"features_extractor_class": Scramble})
    assert all(map(solves_cue, model.sample_policies()))


def test_from_model_sends_its_statistics(inline):
    def shifted():
        return Match(observations=500 + 40 * CUES)

    source = solve(
        VecNormalize(make_vec_env(shifted)), PPO.policy_aliases["MlpPolicy"], policy_kwargs={"net_arch": [8]}
    )
    trained = PPO("MlpPolicy", source.get_env(), policy_kwargs={"net_arch": [8]})
    trained.policy.load_state_dict(source.policy.state_dict())
    model = learn_until(CAMEO.from_model(trained, shifted, n_workers=2, seed=0), set_size)
    assert model.records(1)[0].mean_return == LENGTH == evaluate_policy(model, source.get_env(), 3)[0]


def test_generating_and_changing_n_workers_on_loading(inline, tmp_path):
    model = solve(lambda: Tally(tmp_path), n=2, n_workers=2)
    assert all(map(solves_cue, model.generate_policies(3))) and not inline.alive
    assert model.num_timesteps == sum(steps_taken(tmp_path).values())
    model.save(path := tmp_path / "model")
    with pytest.raises(ValueError, match="n_workers=0"):
        CAMEO.load(path, Cue()).learn(100)
    for n_workers, env in [(0, Cue()), (3, Cue)]:
        inline.n_started = 0
        assert solves_cue(CAMEO.load(path, env, n_workers=n_workers).learn(2000)) and inline.n_started == n_workers
    assert CAMEO.load(Path(__file__).parent / "fixtures" / "format_1.zip").n_workers == 0


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("env", "n_workers", "message"),
    [
        (Monitor(Cue()), 2, "live env"),
        (make_vec_env(Cue, 2), 2, "live env"),
        (Cue, -1, "n_workers must be an integer"),
        (Cue, "all", "n_workers must be an integer"),
        (lambda: VecNormalize(make_vec_env(Cue)), 2, "moving statistics"),
        (lambda: LOCK and Cue(), 2, "cannot be pickled"),
    ],
)
def test_refusals(env, n_workers, message):
    with pytest.raises(ValueError, match=message):
        CAMEO("MlpPolicy", env, n_workers=n_workers).learn(10)
