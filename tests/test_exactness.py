"""End to end: the chains' draws against densities that can be computed. benchmarks/exactness.py runs longer."""

import itertools
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from torch import nn

from benchmarks.exactness import (
    CONTROLS,
    EXACT,
    MAX_DISTANCE,
    MAX_ERRORS,
    PROBLEMS,
    TEMPERATURE,
    Case,
    StopAfter,
    TableEnv,
    fit,
    learn,
)
from sb3_cameo import CAMEO, Bootstrap, LinearPolicy, RandomWalk, UniformPrior
from sb3_cameo.analysis import diagnostics
from sb3_cameo.emitters.chains import BURN_IN


def exact_model(env, policy="MlpPolicy", **arguments):
    return CAMEO(policy, env, temperature=TEMPERATURE, curiosity=None, seed=0, **arguments)


@pytest.mark.parametrize("name", [name for name in EXACT if name not in ("bandit", "noisy bandit, screen")])
def test_draws_follow_f(name):
    case = EXACT[name]
    assert fit(learn(case, 700 if case.problem == "MDP" else 350, seed=0), case.problem).passes


@pytest.mark.parametrize("name", CONTROLS)
def test_controls_fail(name):
    case = CONTROLS[name]
    assert not fit(learn(case, 500 if case.patches else 200, seed=0), case.problem).passes


def test_sampled_policies_are_the_draws_and_match_the_closed_form():
    model = learn(EXACT["bandit"], 400, seed=1)
    assert fit(model, "bandit").passes
    actions = [int(policy.predict(0)[0]) for policy in model.sample_policies(1500, select="chain")]
    # The prior favours no arm, so f is the softmax of the rewards.
    weights = np.exp(np.array([0, 1, 3]) / TEMPERATURE)
    assert np.abs(np.bincount(actions) / len(actions) - weights / weights.sum()).sum() / 2 <= MAX_DISTANCE
    returns = [record.mean_return for record in model.records(select="chain")]
    assert returns[:1500] == [(0, 1, 3)[action] for action in actions]
    trace = diagnostics.trace(model)
    assert sorted(returns) == sorted(trace.returns.ravel()) and trace.iterations.min() >= BURN_IN


def test_any_prefix_of_the_draws_is_spread_over_the_run():
    def times(n=None):
        return [record.behaviour[0] for record in model.records(n, "chain")]

    # Every candidate is accepted, since no policy is better or likelier, and its behaviour says when it was run.
    clock, arguments = itertools.count(), {"n_chains": 1, "prior": UniformPrior(), "moves": [RandomWalk((0.01,))]}
    model = exact_model(TableEnv([[[(0, 0)], [(0, 0)]]], 1), behaviour=lambda _: next(clock), **arguments)
    model.learn(10**9, StopAfter(BURN_IN + 200), None)
    order = np.argsort(np.argsort(times()))
    assert order[0] == len(order) - 1 and len(set(times())) == len(order) >= 200
    for n in (2, 3, 10, 50):
        assert times(n) == times()[:n] and np.diff(sorted(order[:n])).min() >= 200 / n / 2


def test_no_draws_during_burn_in():
    with pytest.warns(UserWarning, match="0 draws after burn-in"):
        assert learn(Case("bandit", {"n_chains": 2}), BURN_IN - 1, seed=0).sample_policies(5, select="chain") == []


def test_nothing_adapts_after_burn_in():
    def snapshot():
        return [chains.mixtures[0].probabilities(), chains.bootstrap.state["coefficients"], chains.basis.factors]

    model = learn(Case("MDP", {"n_chains": 4, "bootstrap": Bootstrap()}, n_envs=6), BURN_IN, seed=0)
    chains = model._search.chains
    before = snapshot()
    assert np.ptp(before[0]) > 0 and before[1].any()
    model.learn(10**9, StopAfter(BURN_IN + 50), reset_num_timesteps=False)
    np.testing.assert_equal(snapshot(), before)
    assert (chains.temperatures == TEMPERATURE).all()


def test_no_episode_is_cut_short_and_no_seed_is_shared():
    class Watched(gym.Wrapper):
        running = False

        def reset(self, *, seed=None, options=None):
            resets.append((seed is not None, self.running))
            return super().reset(seed=seed)

        def step(self, action):
            result = super().step(action)
            self.running = not (result[2] or result[3])
            return result

    resets = []
    exact_model(Watched(gym.make("sb3_cameo/Cliff-v0", slip=0.2)), n_chains=4).learn(15_000)
    seeded, cut = np.array(resets).T
    assert len(resets) > 200 and not cut.any() and not seeded[1:].any()


def test_more_envs_than_chains():
    case = replace(EXACT["MDP"], n_envs=6, arguments={"n_chains": 2})
    assert diagnostics.trace(learn(case, BURN_IN + 20, seed=0)).returns.shape == (2, 20)


def test_a_layer_without_a_bias_keeps_the_prior():
    class NoBias(LinearPolicy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.action_net = nn.Sequential(nn.Linear(1, 3, bias=False))

    model = exact_model(TableEnv(*PROBLEMS["bandit"]), NoBias, n_chains=32, moves=[RandomWalk((1.0,))])
    positions = diagnostics.trace(model.learn(10**9, StopAfter(300), None)).positions
    # The choice of arm does not depend on the weights' length, so that stays chi-squared.
    lengths = np.square(positions).sum(-1).mean(1)
    assert abs(lengths.mean() - 3) <= MAX_ERRORS * lengths.std(ddof=1) / np.sqrt(len(lengths))
