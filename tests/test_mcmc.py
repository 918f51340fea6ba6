import numpy as np
import pytest

from sb3_cameo import BoundingPrior, GaussianPrior, RandomWalk, UniformPrior
from sb3_cameo.mcmc.acceptance import delayed_correction, draw_thresholds
from sb3_cameo.mcmc.mixture import Mixture
from sb3_cameo.mcmc.trace import Trace


def test_priors_match_their_formulas():
    positions = np.array([[0.5, -1.0, 0.0], [2.0, 0.3, -3.0]])
    np.testing.assert_allclose(GaussianPrior().log_density(positions), [-0.625, -6.545])
    np.testing.assert_array_equal(UniformPrior().log_density(positions), [0, 0])
    np.testing.assert_allclose(BoundingPrior().log_density(positions), [0, -(3**2 + 8**2) / 2])
    assert not BoundingPrior().log_density(BoundingPrior().initial(np.random.default_rng(0), (10, 50))).any()


@pytest.mark.parametrize("gain, log_ratio", [(-1.0, 0.0), (0.5, -2.0), (-0.5, 1.0), (-np.inf, 3.0)])
def test_thresholds_give_the_metropolis_rule(gain, log_ratio):
    n, expected = 100_000, min(1, np.exp(gain + log_ratio))
    share = (gain > draw_thresholds(np.random.default_rng(0), np.full(n, log_ratio))).mean()
    assert abs(share - expected) <= 5 * np.sqrt(expected * (1 - expected) / n)


def test_delayed_acceptance_keeps_detailed_balance():
    for ratio, forward, backward in np.random.default_rng(0).normal(0, 2, (100, 3)):
        there = min(forward, 0) + min(ratio + delayed_correction(forward, backward), 0)
        back = min(backward, 0) + min(-ratio + delayed_correction(backward, forward), 0)
        assert there - back == pytest.approx(ratio)


def test_moves_of_equal_yield_get_equal_steps():
    mixture = Mixture([RandomWalk((0.1, 1.0))], GaussianPrior(), memory=10**6)
    for arm, cost in [(0, 300), (1, 100)] * 1000:
        mixture.charge(arm, cost)
        mixture.credit(arm, cost / 1000)
    np.testing.assert_allclose(mixture.probabilities(), [0.25, 0.75], atol=0.01)


def filled(capacity, *lengths):
    trace = Trace(len(lengths), capacity)
    for chain, length in enumerate(lengths):
        for iteration in range(length):
            trace.record(chain, (chain, iteration))
    return trace


@pytest.mark.parametrize("capacity", [4, 7, 32])
def test_trace_is_bounded_evenly_spaced_and_covers_the_run(capacity):
    for length in range(2, 300):
        kept = [iteration for iteration, _ in filled(capacity, length).kept[0]]
        assert min(length, capacity // 2) <= len(kept) <= capacity
        assert kept == list(range(0, kept[-1] + 1, kept[1])) and length - kept[-1] <= 2 * kept[1]


def test_aligned_drops_burn_in_and_the_lead_of_faster_chains():
    assert filled(100, 20, 23).aligned(15) == [[(i, (chain, i)) for i in range(15, 20)] for chain in range(2)]
    assert [[i for i, _ in items] for items in filled(8, 8, 10).aligned()] == [[0, 2, 4, 6]] * 2
    assert filled(100, 20, 10).aligned(15) == [[], []]


def test_a_fast_chain_does_not_thin_a_slow_one_away():
    slow, fast = filled(32, 40, 10_000).aligned(10)
    assert len(slow) == len(fast) >= 8
