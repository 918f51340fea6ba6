import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_cameo import CAMEO
from sb3_cameo.emitters import AdaptiveChains
from tests.envs import CUES, Cue, Match, choices, learn_until, set_size, solves_cue

SMALL = {"buffer_size": 10}
SOURCES = [
    (PPO, "CartPole-v1", {}),
    (PPO, "Pendulum-v1", {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
    (A2C, "Pendulum-v1", {}),
    (TRPO, "Acrobot-v1", {}),
    (DQN, "FrozenLake-v1", SMALL),
    (QRDQN, "CartPole-v1", SMALL),
    (SAC, "Pendulum-v1", SMALL),
    (SAC, "Pendulum-v1", SMALL | {"use_sde": True}),
    (TQC, "Pendulum-v1", SMALL),
    (TD3, "Pendulum-v1", SMALL),
    (ARS, "Pendulum-v1", {}),
    (ARS, "CartPole-v1", {"policy": "LinearPolicy"}),
]


def scrambled(model):
    """Large weights, so that actions vary and any clipping comes into play."""
    for parameter in model.policy.parameters():
        parameter.data.normal_(0, 2 / parameter.shape[-1] ** 0.5)
    return model


@pytest.fixture(scope="module")
def trained():
    model = PPO("MlpPolicy", Cue(), n_steps=128, learning_rate=3e-3, gamma=0, seed=0).learn(1024)
    assert solves_cue(model)
    return model


@pytest.mark.parametrize(("algorithm", "env_id", "kwargs"), SOURCES)
def test_the_source_is_the_first_candidate_and_is_left_untouched(algorithm, env_id, kwargs):
    source = scrambled(algorithm(**{"policy": "MlpPolicy"} | kwargs, env=env_id, seed=0))
    before = copy.deepcopy(source.policy.state_dict())
    model = CAMEO.from_model(source, gym.make(env_id, max_episode_steps=30), seed=0)
    # These sources are no better than random, so they are never verified.
    learn_until(model, lambda model: model.records(verified=False), chunk=30)
    first = model.learn(30, reset_num_timesteps=False).sample_policies(verified=False)[0]
    source.observation_space.seed(0)
    space = source.observation_space
    observations = np.array([np.clip(space.sample(), -20, 20) for _ in range(200)])
    np.testing.assert_allclose(
        first.predict(observations)[0], source.predict(observations, deterministic=True)[0], atol=1e-3
    )
    assert all(th.equal(before[name], tensor) for name, tensor in source.policy.state_dict().items())


def test_it_finds_the_other_optimal_behaviours_and_survives_saving(trained, tmp_path):
    model = learn_until(CAMEO.from_model(trained, Cue(), seed=0), lambda model: set_size(model) >= 3)
    model.save(tmp_path / "model")
    loaded = CAMEO.load(tmp_path / "model", Cue())
    assert list(map(choices, loaded.sample_policies())) == list(map(choices, model.sample_policies()))
    policies = learn_until(loaded, lambda model: set_size(model) >= 4).sample_policies()
    assert choices(policies[0]) == choices(trained)
    assert all(map(solves_cue, policies))
    assert len(set(map(choices, policies))) == 4


def test_a_source_below_the_target_is_not_returned(trained):
    model = CAMEO.from_model(trained, Cue(scale=-1), target_return=-0.5, seed=0)
    policies = learn_until(model, set_size).sample_policies()
    assert all([action % 2 for action in choices(policy)] == [1, 0] for policy in policies)


@pytest.mark.parametrize("same_wrapper", [True, False])
def test_the_sources_normalisation_is_copied_and_not_frozen(same_wrapper):
    env = VecNormalize(make_vec_env(Cue, 2))
    source = PPO("MlpPolicy", env, n_steps=64, learning_rate=3e-3, gamma=0, seed=0).learn(1024)
    mean = env.obs_rms.mean.copy()
    model = learn_until(CAMEO.from_model(source, env if same_wrapper else Cue(), seed=0), set_size)
    assert env.training
    np.testing.assert_array_equal(env.obs_rms.mean, mean)
    np.testing.assert_array_equal(model.get_vec_normalize_env().obs_rms.mean, mean)
    for policy in model.sample_policies():
        assert (policy.predict(env.normalize_obs(CUES))[0] % 2).tolist() == [0, 1]


def test_chains_sample_only_the_last_layer_of_a_cnn():
    images = np.zeros((2, 36, 36, 1), np.uint8)
    images[0, :18] = images[1, 18:] = 255

    def make():
        return Match(spaces.Box(0, 255, (36, 36, 1), np.uint8), images)

    source = PPO("CnnPolicy", make(), seed=0)
    model = learn_until(
        CAMEO.from_model(source, make(), target_return=9.5, emitters=[AdaptiveChains], seed=0), set_size
    )
    ours, theirs = model.policy.features_extractor.state_dict(), source.policy.features_extractor.state_dict()
    assert all(map(th.equal, ours.values(), theirs.values(), strict=True))
    assert model.predict(images)[0].tolist() == [0, 1]


def test_bad_arguments_are_named(trained):
    with pytest.raises(ValueError, match="SB3 model"):
        CAMEO.from_model("ppo.zip", Cue())
    with pytest.raises(ValueError, match="policy_kwargs"):
        CAMEO.from_model(trained, Cue(), policy_kwargs={})
    with pytest.raises(ValueError, match="spaces do not match"):
        CAMEO.from_model(trained, "CartPole-v1")
