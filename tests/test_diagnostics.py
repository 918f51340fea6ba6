import sys

import numpy as np
import pytest

from benchmarks.exactness import Case, learn
from sb3_cameo import CAMEO, RandomWalk
from sb3_cameo.analysis import diagnostics


@pytest.fixture(scope="module")
def model():
    return learn(Case("bandit", {"n_chains": 8}), 300, seed=0)


def test_trace_arrays(model):
    trace = diagnostics.trace(model)
    assert trace.returns.shape == trace.behaviours.shape[:2] == trace.positions.shape[:2] == (8, 200)
    np.testing.assert_array_equal(trace.iterations, np.tile(np.arange(100, 300), (8, 1)))
    np.testing.assert_array_equal(np.diff(trace.accepted), np.diff(trace.positions, axis=1).any(-1))
    assert set(trace.returns.ravel()) == {0, 1, 3} and np.isnan(trace.novelty).all()
    np.testing.assert_array_equal(diagnostics.trace(model, include_burn_in=True).returns[:, 100:], trace.returns)
    np.testing.assert_array_equal(trace.to_arviz().posterior["returns"], trace.returns)


def test_summary_tells_mixing_chains_from_stuck_ones(model):
    mixing = diagnostics.summary(model)
    # A bandit has one state, so its behaviour never varies.
    assert mixing["returns"].r_hat < 1.1 and mixing["returns"].ess > 100 and np.isnan(mixing["behaviours"].ess)
    stuck = learn(Case("bandit", {"n_chains": 12, "moves": [RandomWalk((1e-4,))]}), 120, seed=0)
    assert diagnostics.summary(stuck)["returns"].r_hat > 1.5


def test_the_default_search_has_a_trace_too():
    trace = diagnostics.trace(CAMEO("MlpPolicy", "sb3_cameo/Gridworld-v0", n_chains=4, seed=0).learn(20_000))
    assert len(trace.returns) == 4 and trace.returns.shape[1] >= 2


@pytest.mark.parametrize("n_chains", [1, 4])
def test_ess_matches_an_autoregressive_process(n_chains):
    values = np.random.default_rng(0).standard_normal((n_chains, 20_001))
    for draw in range(1, values.shape[1]):
        values[:, draw] += 0.5 * values[:, draw - 1]
    result = diagnostics.convergence(values)
    assert result.r_hat < 1.01 and result.ess == pytest.approx(values.size / 3, rel=0.2)


def test_the_worst_coordinate_counts_and_constant_ones_do_not():
    values = np.random.default_rng(0).standard_normal((4, 200, 3))
    values[..., 0] = 7
    assert diagnostics.convergence(values).r_hat < 1.05
    values[0, :, 2] += 3
    assert diagnostics.convergence(values).r_hat > 1.2
    assert np.isnan(diagnostics.convergence(values[..., 0]).ess)


def test_errors(monkeypatch):
    with pytest.raises(ValueError, match="no draws: the chains have not started"):
        diagnostics.trace(CAMEO("MlpPolicy", "CartPole-v1"))
    with pytest.raises(ValueError, match="must be a CAMEO model"):
        diagnostics.trace("model.zip")
    for values in (np.zeros(100), np.zeros((4, 3)), np.full((4, 20), np.nan)):
        with pytest.raises(ValueError, match=r"\[chain, draw\]"):
            diagnostics.convergence(values)
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ImportError, match=r"sb3_cameo\[diagnostics\]"):
        diagnostics.convergence(np.arange(40).reshape(2, 20))
