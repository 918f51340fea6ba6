"""Normalisers of every kind, anywhere among the wrappers."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_cameo import CAMEO, MlpPolicy
from sb3_cameo.analysis import profile
from tests.envs import Faulty, learn_until, set_size
from tests.lines import Line, Negated, Picture, check_records, fill, play
from tests.test_deploy import run_onnx
from tests.test_saving import load, to_bytes

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:.*already wrapped")
far = partial(Line, -100)


def both():
    """An image and a position."""
    env = Picture()
    space = spaces.Dict(image=env.observation_space, x=spaces.Box(-9, 9, (1,)))
    return gym.wrappers.TransformObservation(env, lambda image: {"image": image, "x": np.float32([env.x])}, space)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: Negated(VecNormalize(env, norm_obs=False)),
        lambda env: VecNormalize(Negated(env), norm_obs=False),
        lambda env: VecNormalize(Negated(VecNormalize(env, norm_obs=False)), norm_obs=False),
    ],
    ids=["outside", "inside", "between"],
)
def test_a_reward_wrapper_counts_and_reward_normalisation_does_not(wrap):
    model = fill(env := wrap(DummyVecEnv([Line] * 2)))
    check_records(model, Negated(DummyVecEnv([Line])))
    assert profile(model, env, 2)[0].mean_return == play(model, Negated(DummyVecEnv([Line])))
    assert model.get_vec_normalize_env().norm_reward


def test_statistics_beneath_another_vec_normalize_are_frozen():
    inner = VecNormalize(make_vec_env(far), norm_reward=False)
    check_records(fill(VecNormalize(inner, norm_obs=False)), inner)
    assert not inner.training


@pytest.mark.parametrize("outer", [lambda env: env, lambda env: VecFrameStack(env, 2)], ids=["alone", "stacked"])
def test_a_loaded_model_supplies_its_normaliser(outer):
    saved = to_bytes(fill(outer(VecNormalize(make_vec_env(far)))))
    loaded = load(saved, outer(make_vec_env(far)))
    check_records(loaded, loaded.get_env())
    check_records(loaded.learn(300), loaded.get_env())
    assert profile(load(saved), outer(make_vec_env(far)), 1)[0].mean_return == play(load(saved), loaded.get_env())


def test_loading_refuses_a_normaliser_that_does_not_fit():
    with pytest.raises(ValueError, match="raw observations"):
        load(to_bytes(fill(Line())), VecNormalize(make_vec_env(Line)))
    saved = to_bytes(fill(VecFrameStack(VecNormalize(make_vec_env(Line)), 2)))
    with pytest.raises(ValueError, match="same place"):
        load(saved, VecNormalize(VecFrameStack(make_vec_env(Line), 2)))


@pytest.mark.parametrize(
    ("make", "policy", "keys"),
    [
        (far, "MlpPolicy", None),
        (partial(Line, 1e9, np.float64), "MlpPolicy", None),
        (far, ActorCriticPolicy, None),
        (both, "MultiInputPolicy", ["x"]),
    ],
)
def test_a_folded_policy_needs_nothing_beside_it(make, policy, keys, tmp_path):
    env = VecMonitor(VecNormalize(make_vec_env(make), clip_obs=1.5, norm_obs_keys=keys))
    # At an offset of 1e9, VecNormalize leaves too little of the position to tell policies apart.
    model = load(to_bytes(fill(env, policy, behaviour=lambda episode: episode.actions.mean())))

    def deploy(policy):
        model.fold_normalization(policy).save(tmp_path / "policy.pt")
        return MlpPolicy.load(tmp_path / "policy.pt")

    check_records(model, make(), deploy)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_folded_policy_exports_to_onnx(tmp_path):
    model = fill(env := VecNormalize(make_vec_env(far)))
    raw = np.linspace(-103, -97, 50, dtype=np.float32)[:, None]
    policy = model.fold_normalization(model.policy)
    th.onnx.export(policy, (th.tensor(raw),), tmp_path / "policy.onnx", input_names=["obs"])
    assert np.array_equal(run_onnx(tmp_path / "policy.onnx", {"obs": raw}), model.predict(env.normalize_obs(raw))[0])


def test_what_cannot_be_folded_is_refused():
    model = fill(VecFrameStack(VecNormalize(make_vec_env(Line)), 2))
    with pytest.raises(ValueError, match="VecFrameStack comes between"):
        model.fold_normalization(model.policy)
    with pytest.raises(ValueError, match="one policy"):
        model.fold_normalization(model.sample_policies())
    model = fill(VecNormalize(make_vec_env(Line)))
    with pytest.raises(ValueError, match="already"):
        model.fold_normalization(model.fold_normalization(model.policy))


@pytest.mark.parametrize("n_stack", [0, 2])
@pytest.mark.parametrize(
    ("make", "policy", "options"),
    [
        (far, "MlpPolicy", {}),
        (Picture, "CnnPolicy", {"norm_obs": False}),
        (Picture, "MlpPolicy", {}),
        (both, "MultiInputPolicy", {"norm_obs_keys": ["x"]}),
    ],
    ids=["vectors", "images", "normalised images", "dicts"],
)
def test_from_model_and_profile_take_rl_zoos_stacks(make, policy, options, n_stack):
    def stacked(env):
        return VecFrameStack(env, n_stack) if n_stack else env

    normalizer = VecNormalize(make_vec_env(make), norm_reward=False, **options)
    trained = PPO(policy, stacked(normalizer), n_steps=16, batch_size=16, n_epochs=1, seed=0).learn(16)
    normalizer.training = False
    expected, first = play(trained, trained.get_env()), trained.get_env().reset()
    first = {key: part.copy() for key, part in first.items()} if isinstance(first, dict) else first.copy()
    normalizer.training = True
    for env in (trained.get_env(), stacked(make_vec_env(make))):
        assert profile(trained, env, 2)[0].mean_return == pytest.approx(expected)
        model = CAMEO.from_model(trained, env, rehearsal=0, seed=0)
        np.testing.assert_equal(model.get_env().reset(), first)
        assert play(model, model.get_env()) == pytest.approx(expected)
        assert model.learn(40).num_timesteps == 40 and normalizer.training


def test_workers_put_the_statistics_beneath_a_frame_stack():
    env = VecFrameStack(VecNormalize(make_vec_env(far), norm_reward=False), 2)
    trained = PPO("MlpPolicy", env, n_steps=64, seed=0).learn(64)
    settings = {"target_return": -16, "n_workers": 1, "rehearsal": 0, "seed": 0}
    with closing(CAMEO.from_model(trained, lambda: VecFrameStack(make_vec_env(far), 2), **settings)) as model:
        check_records(learn_until(model, set_size), model.get_env())


def test_a_normaliser_does_not_hide_an_env_of_other_spaces():
    trained = PPO("MlpPolicy", VecNormalize(make_vec_env(Line)))
    other = gym.wrappers.TransformAction(Line(), lambda action: action, spaces.Discrete(2))
    for env in (other, "CartPole-v1"):
        with pytest.raises(ValueError, match="spaces do not match"):
            CAMEO.from_model(trained, env)
        with pytest.raises(ValueError, match="space"):
            profile(trained, env)


def test_profile_refuses_two_sets_of_statistics_beneath_one_stack():
    models = [PPO("MlpPolicy", VecFrameStack(VecNormalize(make_vec_env(Line)), 2)) for _ in range(2)]
    with pytest.raises(ValueError, match="call of their own"):
        profile(models, VecFrameStack(make_vec_env(Line), 2))


def moving_beneath_frozen():
    env = NormalizeReward(NormalizeObservation(Line()))
    env.update_running_mean = False
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: NormalizeObservation(Line()),
        lambda: NormalizeReward(Line()),
        moving_beneath_frozen,
        lambda: SubprocVecEnv([moving_beneath_frozen], "fork"),
        lambda: SyncVectorEnv([lambda: NormalizeReward(Line())]),
        lambda: gym.wrappers.vector.NormalizeObservation(SyncVectorEnv([Line])),
    ],
)
def test_gymnasiums_moving_statistics_are_refused(make):
    model = CAMEO("MlpPolicy", make())
    with pytest.raises(ValueError, match="update_running_mean"):
        model.learn(100)
    model.get_env().close()


def test_gymnasiums_frozen_statistics_are_used():
    env = NormalizeObservation(NormalizeReward(Line()))
    env.update_running_mean = env.env.update_running_mean = False
    check_records(fill(env), env)


@pytest.mark.parametrize("n_envs", [1, 2])
@pytest.mark.parametrize("normalised", [False, True])
def test_a_huge_observation_passes_and_stays_out_of_the_statistics(n_envs, normalised):
    def spike(observation, *rest):
        return np.full_like(observation, 1e20), *rest

    env = DummyVecEnv([lambda: Faulty(5, spike)] * n_envs)
    env = VecNormalize(env) if normalised else env
    model = CAMEO("MlpPolicy", env, seed=0).learn(8 * n_envs)
    assert model.num_timesteps == 8 * n_envs
    if normalised:
        assert np.abs([env.obs_rms.mean, env.obs_rms.var]).max() < 2


def test_a_huge_first_observation_stays_out_of_the_statistics():
    env = VecNormalize(DummyVecEnv([lambda: Line(1e20)]))
    model = CAMEO("MlpPolicy", env, seed=0).learn(0)
    env.set_attr("offset", 0)
    model.learn(6, reset_num_timesteps=False)
    assert np.abs([env.obs_rms.mean, env.obs_rms.var]).max() < 2
