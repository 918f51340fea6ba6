"""The emitter that trains a population by PPO."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

from sb3_cameo import CAMEO, MlpPolicy
from sb3_cameo.emitters import GradientEmitter
from sb3_cameo.emitters.likelihood import Likelihood
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.batch import Player
from tests.envs import LENGTH, Cue, Match, learn_until, mean_return, set_size, solve, solves_cue, weights
from tests.lines import Line, check_records, play
from tests.test_saving import arrays, load, to_bytes
from tests.test_spaces import ACTIONS
from tests.test_workers import Scramble

ALONE = {"emitters": [GradientEmitter], "n_policies": 2}
SPACES = {"Discrete": (spaces.Discrete(2), [0, 1])} | ACTIONS


def n_updates(model):
    return next(int(value) for name, value in arrays(to_bytes(model)).items() if name.endswith("ppo\tn_updates"))


@pytest.mark.parametrize("name", SPACES)
def test_it_learns_each_kind_of_action(name):
    space, actions = SPACES[name]
    target, env = 7 if isinstance(space, spaces.Box) else LENGTH - 0.5, Match(action_space=space, actions=actions)
    model = solve(Match(action_space=space, actions=actions), target_return=target, **ALONE)
    assert mean_return(model, env, 20) >= target


@pytest.mark.parametrize("squash", [True, False])
@pytest.mark.parametrize("name", SPACES)
def test_the_likelihood_is_that_of_the_noise(name, squash):
    """Only the true likelihood has a score of zero on average, in the outputs and in the noise's scale."""
    space, n = SPACES[name][0], 128
    actor = Actor(MlpPolicy(spaces.Discrete(1), space, net_arch=[], squash_output=squash))
    vector = np.random.default_rng(0).normal(0, 0.4, actor.n_weights).astype(np.float32)
    outputs = actor.outputs(vector[None], np.zeros((1, 1), int))[0]
    batch, scale = actor.batch(n), np.full(outputs.shape[1], 1.5, np.float32)
    for row in range(n):
        batch.set(row, Player(actor, vector, scale))
    actions = np.concatenate([batch.act(np.zeros(n, int)) for _ in range(100)])

    likelihood = Likelihood(space, squash)
    outputs, log_scale = (
        th.tensor(np.tile(each, (len(actions), 1))).requires_grad_() for each in (outputs, np.log(scale))
    )
    log_probs = likelihood.log_prob(outputs, log_scale, th.as_tensor(likelihood.samples(actions)))[0]
    for score in th.autograd.grad(log_probs.sum(), [outputs, log_scale][: 1 + likelihood.continuous]):
        assert (score.mean(0).abs() < 4.5 * score.std(0) / len(actions) ** 0.5).all()


def test_it_trains_the_features_extractor_and_each_policy_keeps_its_own():
    model = CAMEO(
        "MlpPolicy", Cue(), target_return=9.5, policy_kwargs={"features_extractor_class": Scramble}, seed=0, **ALONE
    )
    first = model.policy.features_extractor.linear.weight.detach().clone()

    def has_moved(model):
        policies = model.sample_policies() if set_size(model) else []
        return any(not th.equal(first, policy.features_extractor.linear.weight) for policy in policies)

    loaded = load(to_bytes(learn_until(model, has_moved)))
    assert weights(loaded) == weights(model) and all(map(solves_cue, loaded.sample_policies()))


@pytest.mark.parametrize("n_policies", [2, 5])
def test_it_resumes_where_it_was_saved(n_policies):
    model = CAMEO("MlpPolicy", Cue(), target_return=11, seed=0, **ALONE).learn(2500)
    resumed = load(to_bytes(model), Cue(), n_policies=n_policies)
    assert n_updates(resumed) == n_updates(model) > 0
    assert n_updates(resumed.learn(1500)) > n_updates(model) and solves_cue(resumed)


@pytest.mark.usefixtures("inline")
def test_it_learns_through_workers():
    model = solve(Cue, n_workers=2, **ALONE)
    assert n_updates(model) > 0 and all(map(solves_cue, model.sample_policies()))


def test_around_a_trained_model_it_moves_more_than_the_last_layer():
    source = PPO("MlpPolicy", Line(), n_steps=128, learning_rate=3e-3, policy_kwargs={"net_arch": [8]}, seed=0)
    assert play(source.learn(1024), Line()) > -6
    model = CAMEO.from_model(source, Line(), target_return=-6, seed=0, **ALONE)
    first_layer = model.policy.action_net[0].weight.detach().clone()
    original, *alternatives = learn_until(model, lambda model: set_size(model) >= 2, limit=30_000).sample_policies()
    assert th.equal(original.action_net[0].weight, first_layer)
    assert not any(th.allclose(policy.action_net[0].weight, first_layer) for policy in alternatives)
    check_records(model, Line())
