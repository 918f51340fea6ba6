import io
import multiprocessing
import os
import signal
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_cameo import CAMEO, ForwardModel, saving
from tests.envs import LENGTH, Cue, Flipped, choices, learn_until, mean_return, set_size, solve, solves_cue, weights


def to_bytes(model):
    model.save(file := io.BytesIO())
    return file.getvalue()


def load(data, env=None, **kwargs):
    return CAMEO.load(io.BytesIO(data), env, **kwargs)


def arrays(data):
    with zipfile.ZipFile(io.BytesIO(data)) as zipped:
        return dict(np.load(io.BytesIO(zipped.read(saving.ENTRY))))


@pytest.fixture(scope="module")
def model():
    return solve(n=3)


@pytest.fixture(scope="module")
def saved(model):
    return to_bytes(model)


def test_a_model_loaded_without_an_env_gives_the_same_set(model, saved):
    loaded = load(saved)
    assert weights(loaded) == weights(model) and choices(loaded) == choices(model)
    assert repr(loaded.records()) == repr(model.records()) and loaded.num_timesteps == model.num_timesteps
    with pytest.raises(ValueError, match="no env"):
        loaded.learn(10)


@pytest.mark.parametrize("kwargs", [{}, {"curiosity": "forward_model"}, {"temperature": 1.0, "curiosity": None}])
def test_loading_loses_nothing_of_the_search(kwargs):
    saved = to_bytes(CAMEO("MlpPolicy", Cue(), seed=0, **kwargs).learn(2000))
    before, after = arrays(saved), arrays(to_bytes(load(saved)))
    assert {name.split("\t")[0] for name in before} >= {"format_version", "rng", "emitters", "archive"}
    np.testing.assert_equal(after, before)


@pytest.mark.parametrize("n_envs", [1, 5])
def test_continuing_loses_no_policy(model, saved, n_envs):
    resumed = load(saved, make_vec_env(Cue, n_envs)).learn(2000, reset_num_timesteps=False)
    assert resumed.n_envs == n_envs and resumed.num_timesteps == model.num_timesteps + 2000
    assert set(weights(resumed)) >= set(weights(model))


def test_set_env_may_change_the_number_of_envs(model, saved):
    resumed = load(saved)
    resumed.set_env(make_vec_env(Cue, 3))
    assert set(weights(resumed.learn(600))) >= set(weights(model))
    with pytest.raises(ValueError, match="spaces do not match"):
        resumed.set_env(gym.make("CartPole-v1"))


def test_a_resumed_run_is_repeatable_but_replays_nothing(model, saved):
    envs = [Cue() for _ in range(3)]
    runs = [
        load(saved, env, **kwargs).learn(500)
        for env, kwargs in zip(envs, [{}, {"seed": model.seed}, {"seed": model.seed + 1}], strict=True)
    ]
    np.testing.assert_equal(arrays(to_bytes(runs[0])), arrays(to_bytes(runs[1])))
    assert len({*model.env.get_attr("seeds")[0], *envs[0].seeds, *envs[2].seeds}) == 3


@pytest.mark.parametrize("steps", [0, 25])
def test_a_model_saved_before_the_end_of_warm_up_goes_on(steps):
    saved = to_bytes(CAMEO("MlpPolicy", Cue(), target_return=LENGTH - 0.5, seed=0).learn(steps))
    assert solves_cue(learn_until(load(saved, Cue()), set_size))


@pytest.mark.parametrize("target_return", [LENGTH - 0.5, None])
def test_policies_that_fail_on_a_changed_env_leave_the_set(saved, target_return):
    def all_solve(model):
        return set_size(model) and all(mean_return(policy, Flipped()) == LENGTH for policy in model.sample_policies())

    resumed = load(saved, Flipped(), target_return=target_return).learn(8000)
    if set_size(resumed):
        for policy, record in zip(resumed.sample_policies(), resumed.records(), strict=True):
            assert record.mean_return == pytest.approx(mean_return(policy, Flipped(), 30), abs=2)
    assert mean_return(learn_until(resumed, all_solve), Flipped()) == LENGTH


@pytest.mark.parametrize(
    "kwargs",
    [
        {"n_chains": 3},
        {"n_chains": 40},
        {"temperature": 0.5},
        {"curiosity": None},
        {"curiosity": "forward_model"},
        {"target_return": LENGTH - 1},
        {"target_return": None, "tolerance": 0.1},
    ],
)
def test_settings_can_change_on_loading(model, saved, kwargs):
    resumed = load(to_bytes(load(saved, Cue(), **kwargs).learn(600)))
    assert all(getattr(resumed, name) == value for name, value in kwargs.items())
    assert set(weights(resumed)) >= set(weights(model))


def test_a_new_curiosity_module_starts_afresh():
    saved = to_bytes(CAMEO("MlpPolicy", Cue(), curiosity=ForwardModel((8,)), seed=0).learn(300))
    assert load(saved, Cue(), curiosity=ForwardModel((5,))).learn(100).curiosity.network[0].out_features == 5


def test_settings_that_void_the_evidence_empty_the_set_until_it_is_tested_again(saved):
    with pytest.raises(ValueError, match="target_return=11"):
        load(saved, target_return=11).sample_policies()
    assert set_size(load(saved, cost="crash")) == 0
    shorter = load(saved, Cue(), max_episode_steps=5, target_return=4.5)
    assert set_size(shorter) == 0
    assert {record.mean_return for record in learn_until(shorter, set_size).records()} == {5}


def test_settings_that_cannot_change_are_refused(saved):
    def behaviour(episode):
        return episode.actions.mean()

    with pytest.raises(ValueError, match="behaviour cannot be changed"):
        load(saved, behaviour=behaviour)
    with pytest.raises(ValueError, match="n_chains must be"):
        load(saved, n_chains=0)
    with pytest.raises(ValueError, match="policy kwargs"):
        load(saved, policy_kwargs={"net_arch": [3]})
    described = solve(behaviour=behaviour)
    assert weights(load(to_bytes(described), behaviour=behaviour)) == weights(described)


def test_files_that_cannot_be_read_say_why(model, saved, monkeypatch):
    with pytest.raises(ValueError, match="damaged"):
        load(saved[: len(saved) // 2])
    with pytest.raises(ValueError, match="not a saved CAMEO model"):
        load(to_bytes(PPO("MlpPolicy", Cue())))
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT_VERSION", saving.FORMAT_VERSION + 1)
        newer = to_bytes(model)
    with pytest.raises(ValueError, match="Upgrade sb3_cameo"):
        load(newer)


@pytest.mark.parametrize(("name", "file"), [("a/b", "a/b.zip"), ("b.zip", "b.zip"), ("b.v2", "b.v2")])
def test_paths_follow_sb3(model, tmp_path, name, file):
    model.save(str(tmp_path / name))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / file]
    assert weights(CAMEO.load(tmp_path / name)) == weights(model)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_killed_during_a_save_leaves_the_old_file(model, tmp_path):
    path = tmp_path / "model.zip"
    CAMEO("MlpPolicy", Cue()).save(path)
    old = path.read_bytes()

    def save_and_die():
        def die(descriptor):
            os.ftruncate(descriptor, 1000)
            os.kill(os.getpid(), signal.SIGKILL)

        os.fsync = die
        model.save(path)

    process = multiprocessing.get_context("fork").Process(target=save_and_die)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and path.read_bytes() == old
    model.save(path)
    assert weights(CAMEO.load(path)) == weights(model)
