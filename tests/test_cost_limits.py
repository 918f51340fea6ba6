"""Limits on the mean cost: their test, the search under them, and their errors."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_cameo import CAMEO, UnsolvedWarning
from sb3_cameo.archive.evidence import COST
from sb3_cameo.archive.limits import limits_on
from sb3_cameo.archive.verifier import ALPHA, bar


class Burn(gym.Env):
    """Each of two burners returns its output. The first costs its square, and the second smokes as much as it gives."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(0, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        info = {"cost": float(action[0]) ** 2, "smoke": float(action[1]), "toll": 1.0}
        return action.astype(np.float32), float(action.sum()), True, False, info


def outputs(policies):
    return np.array([policy.predict(np.zeros(2, np.float32))[0] for policy in policies])


@pytest.fixture(scope="module")
def limited():
    env = make_vec_env(Burn, 4)
    return CAMEO("MlpPolicy", env, cost="cost", cost_limit={"cost": 0.25, "smoke": 0.3}, seed=0).learn(5000)


@pytest.mark.parametrize("chance, least, most", [(0.11, 0, ALPHA), (0.01, 0.9, 1)])
def test_a_rare_cost_passes_only_if_it_is_under_its_limit(chance, least, most):
    rng, passed = np.random.default_rng(0), []
    limits = replace(limits_on({None: 0.1}, []), ranges=((0, 1),))
    for _ in range(200):
        outcomes = np.zeros((400, 5))
        outcomes[:, COST] = rng.random(400) < chance
        passed.append(any(limits.evidence(outcomes[:n], 8) >= bar(0, 1) for n in range(40, 401, 40)))
    assert least <= np.mean(passed) <= most


def test_the_set_keeps_every_limit_and_is_near_the_best_that_does(limited):
    found = outputs(limited.sample_policies())
    assert (found <= [0.5 + 1e-6, 0.3 + 1e-6]).all()
    assert found.sum(1).min() > 0.7
    record = limited.records(1)[0]
    assert (record.mean_cost, record.measures["smoke"]) == pytest.approx((found[0, 0] ** 2, found[0, 1]), abs=1e-5)


def test_generated_policies_are_tested_against_the_limits(limited):
    assert (outputs(limited.generate_policies(3)) <= [0.5 + 1e-6, 0.3 + 1e-6]).all()


def test_a_saved_set_is_judged_again_under_a_tighter_limit(limited, tmp_path):
    limited.save(path := tmp_path / "model")
    assert [each.id for each in CAMEO.load(path).records()] == [each.id for each in limited.records()]
    with pytest.raises(ValueError, match="No policy is verified to keep cost_limit"):
        CAMEO.load(path, cost_limit={"cost": 0.25, "smoke": -1}).sample_policies()
    with pytest.raises(ValueError, match="keys of cost_limit cannot be changed"):
        CAMEO.load(path, cost_limit={"toll": 2})


def test_a_number_limits_the_key_named_cost():
    model = CAMEO("MlpPolicy", Burn(), cost_limit=0.25, target_return=1.2, seed=0).learn(2500)
    found = outputs(model.sample_policies())
    assert found[:, 0].max() <= 0.5 + 1e-6
    assert found.sum(1).min() >= 1.2 - 1e-6


def test_a_limit_that_cannot_be_kept_gives_the_closest():
    closest = "the closest has a mean 'toll' of 1 against a limit of 0.5"
    with pytest.warns(UnsolvedWarning, match=closest):
        model = CAMEO("MlpPolicy", Burn(), cost_limit={"toll": 0.5}, seed=0).learn(400)
    with pytest.raises(ValueError, match=closest):
        model.sample_policies()


@pytest.mark.parametrize("arguments", [{"cost": "smok", "cost_limit": 1}, {"cost_limit": {"smok": 1}}])
def test_no_policy_is_verified_under_a_limit_on_a_key_that_is_never_given(arguments):
    model = CAMEO("MlpPolicy", Burn(), target_return=1, seed=0, **arguments)
    with pytest.raises(ValueError, match=r"applies to \['smok'\]"):
        model.learn(3000)
    with pytest.raises(ValueError, match="No policy is verified"):
        model.sample_policies()


@pytest.mark.parametrize("limit", ["6", np.nan, {}, {"cost": None}, {1: 2}, True])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(ValueError, match="cost_limit"):
        CAMEO("MlpPolicy", Burn(), cost_limit=limit)


def test_a_limit_is_on_a_sum():
    with pytest.raises(ValueError, match="bounds the sum of 'smoke'"):
        CAMEO("MlpPolicy", Burn(), cost_limit={"smoke": 1}, measures={"smoke": "max"})


@pytest.mark.filterwarnings("error::sb3_cameo.UnsolvedWarning")
def test_the_envs_own_threshold_is_not_expected_under_a_limit():
    env = gym.make(gym.envs.registration.EnvSpec("Burn-v0", Burn, reward_threshold=1.9))
    model = CAMEO("MlpPolicy", env, cost_limit=0.25, seed=0).learn(6000)
    assert 1 < model.records(1)[0].mean_return <= 1.5
