"""The betting test, the intervals, and the detector of changes."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from sb3_cameo.archive import drift
from sb3_cameo.archive.intervals import interval
from sb3_cameo.archive.verifier import (
    ALPHA,
    FLAWLESS_GROWTH,
    MAX_GROWTH,
    MAX_STAKE,
    TEN,
    Verifier,
    bar,
    loss,
    passing,
)
from sb3_cameo.utility import CVaR, ExpReturn, MeanMinusSpread, MeanReturn

UTILITIES = [MeanReturn(), ExpReturn(), CVaR(), CVaR(0.5), CVaR(1), *map(MeanMinusSpread, (0, 1, 3))]
VERIFIER = Verifier(level=5, floor=0, ceiling=10, deterministic=False, utility=MeanReturn())
STREAMS = {
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "heavy tail": lambda rng, n: -rng.lognormal(0, 2, n),
    "coin": lambda rng, n: 1.0 * (rng.random(n) < 0.5),
    "rare loss": lambda rng, n: rng.normal(size=n) - 100 * (rng.random(n) < 0.02),
}


def worth(utility, values, chances):
    """That of a distribution on a few values, which are in rising order."""
    if isinstance(utility, CVaR):
        return np.diff(np.minimum(chances.cumsum(), utility.alpha), prepend=0) @ values / utility.alpha
    mean = chances @ values
    return mean - getattr(utility, "weight", 0) * math.sqrt(chances @ np.square(values - mean))


@pytest.mark.parametrize("utility", UTILITIES, ids=repr)
def test_a_minorant_is_a_concave_lower_bound_whatever_it_was_fitted_to(utility):
    rng, grid = np.random.default_rng(0), np.linspace(-20, 20, 41)
    for _ in range(100):
        values, chances = np.sort(rng.normal(0, 5, 6)), rng.dirichlet(np.full(6, 0.4))
        earlier = rng.choice(values, rng.integers(1, 30)) + rng.choice([0, 3, -3])
        bound = utility.minorant(earlier, rng.normal(0, 5)) or (lambda returns: returns)
        assert chances @ bound(values) <= worth(utility, values, chances) + 1e-9
        assert np.diff(bound(grid), 2).max() <= 1e-9 * np.abs(bound(grid)).max()


@pytest.mark.parametrize("utility", UTILITIES, ids=repr)
@pytest.mark.parametrize("chances", [(0.05, 0.15, 0.8), (0.4, 0.2, 0.4)])
def test_a_nominee_at_the_level_cannot_gain_on_average(utility, chances):
    """Exactly, over every run of five episodes after a flattering pilot."""
    values, chances = np.array([0.0, 7, 10]), np.array(chances)
    verifier = replace(VERIFIER, level=worth(utility, values, chances), utility=utility)
    wealth = sum(
        chances[path].prod() * math.exp(verifier.evidence(np.array([10, 10, *values[path]]), 2))
        for path in map(list, itertools.product(range(3), repeat=5))
    )
    assert wealth <= 1 + 1e-9


@pytest.mark.parametrize("utility", UTILITIES, ids=repr)
def test_a_nominee_with_a_margin_passes(utility):
    returns = np.random.default_rng(0).uniform(8, 9, 1000)
    assert replace(VERIFIER, utility=utility).evidence(returns, 8) > bar(0, 1)


def test_the_pilot_is_no_evidence():
    assert VERIFIER.evidence(np.full(50, 9.0), 50) == VERIFIER.evidence(np.zeros(0), 0) == 0


def test_one_episode_neither_ruins_nor_makes_a_nominee():
    assert VERIFIER.evidence(np.array([5.1, 5.1, 0]), 2) == pytest.approx(math.log(1 - MAX_STAKE))
    assert VERIFIER.evidence(np.full(3, 9.0), 2) == pytest.approx(math.log1p(MAX_GROWTH))


def test_a_lower_floor_takes_evidence_away():
    evidence = [replace(VERIFIER, floor=floor).evidence(np.full(100, 5.2), 2) for floor in (0, -50, -5000)]
    assert evidence[0] > bar(0, 1) > evidence[1] > evidence[2] > 0


@pytest.mark.parametrize("returns", [5 + 1e-7, 9])
def test_evidence_is_slow_until_some_episode_has_fallen_below_the_level(returns):
    untried, per_episode = replace(VERIFIER, floor=5 + 1e-7), math.log1p(FLAWLESS_GROWTH)
    assert untried.evidence(np.full(102, returns), 2) == pytest.approx(100 * per_episode)
    margin, zero = np.array([returns - 5]), np.zeros(1)
    assert untried.growth(margin, zero, zero, margin + 5) == pytest.approx(per_episode, rel=1e-3)


def test_the_unit_of_return_does_not_matter():
    returns = np.random.default_rng(0).uniform(2, 10, 100)
    other = replace(VERIFIER, level=5e6 - 3, floor=-3, ceiling=1e7 - 3)
    assert other.evidence(1e6 * returns - 3, 4) == pytest.approx(VERIFIER.evidence(returns, 4))


@pytest.mark.parametrize("change", [{"deterministic": True}, {"ceiling": 5}])
def test_flawless_episodes_without_a_margin_count_only_where_lenient_and_until_a_flaw(change):
    lenient, flawless = replace(VERIFIER, **change), np.full(102, 5.0)
    assert VERIFIER.evidence(flawless, 2) == 0
    assert lenient.evidence(flawless, 2) == pytest.approx(100 * math.log1p(FLAWLESS_GROWTH))
    assert lenient.evidence(np.append(flawless, 4.9), 2) <= 0


def test_the_bar_rises_with_losses_and_falls_with_numbers():
    assert np.exp([bar(0, 1), bar(0, 10), bar(4, 1)]) == pytest.approx([21, 3, 101])
    assert [loss(evidence) for evidence in (3, 0, math.log(0.25), -math.inf)] == pytest.approx([0, 0, 0.75, 1])


def test_those_that_pass_have_the_wealth_for_their_number_and_for_the_first_places():
    rng, sizes = np.random.default_rng(0), set()
    for _ in range(500):
        evidence, losses = rng.normal(rng.uniform(0, 3), 1, rng.integers(1, 60)), rng.exponential(2)
        passed = passing(evidence, losses)
        won = -np.sort(-np.expm1(evidence[passed]))
        for k in {1, TEN, len(won)} & set(range(1, len(won) + 1)):
            assert ALPHA * k * won[k - 1] >= 1 + losses
        assert evidence[~passed].max(initial=-np.inf) < evidence[passed].min(initial=np.inf)
        sizes.add(len(won))
    assert {0, 1} < sizes and max(sizes) > TEN


def test_many_weak_nominees_need_a_strong_one_to_lead():
    weak = np.full(30, bar(0, TEN))
    assert not passing(weak, 0).any()
    assert passing(np.append(weak, bar(0, 1)), 0).all()


@pytest.mark.parametrize("chance", [0.01, 0.2, 0.5])
def test_an_interval_holds_even_if_one_stops_when_it_is_wrong(chance):
    streams = 1.0 * (np.random.default_rng(0).random((100, 256)) < chance)
    ends = np.array([[interval(stream[:n], 0, 1) for n in (4, 16, 64, 256)] for stream in streams])
    assert ((ends[..., 0] <= chance) & (chance <= ends[..., 1])).all(1).mean() >= 0.95


def test_an_interval_allows_for_a_loss_that_this_policy_has_not_had():
    low, high = interval(np.full(50, 10.4), -40, 10.4)
    assert -40 < low < 10.4 - 0.02 * 50 and high == pytest.approx(10.4)
    assert interval(np.full(50, 3.0), 3, 3) == (3, 3)


def test_an_interval_narrows_around_the_mean_and_widens_its_range_to_the_values():
    values = np.random.default_rng(0).random(2000)
    (low, high), (early_low, early_high) = interval(values, 0.5, 0.5), interval(values[:20], 0, 1)
    assert low < values.mean() < high < low + 8 * values.std() / math.sqrt(len(values))
    assert early_high - early_low > 5 * (high - low)


@pytest.mark.parametrize("stream", STREAMS.values(), ids=list(STREAMS))
def test_a_steady_env_raises_no_alarm(stream):
    rng = np.random.default_rng(0)
    for _ in range(10):
        returns = stream(rng, 600)
        assert not any(drift.has_changed(returns[:n]) for n in range(1, 600, 4))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("noise", "shift", "before", "after"), [(0, 1, 200, 4), (1, 20, 30, 12), (1, 1.5, 400, 128)])
def test_a_change_is_noticed(sign, noise, shift, before, after):
    rng, shifts = np.random.default_rng(0), np.repeat([0, sign * shift], [before, after])
    assert np.mean([drift.has_changed(shifts + noise * rng.normal(size=len(shifts))) for _ in range(50)]) >= 0.95


def test_one_loss_starts_a_streak_but_raises_no_alarm():
    returns = np.array([*[10.0] * 1000, -40])
    assert drift.streak(returns) == 1 and not drift.has_changed(returns)
    assert drift.streak(np.append(returns, -40)) == 2
    assert drift.streak(np.append(returns, 10)) == drift.streak(returns[-drift.MIN_BEFORE :]) == 0
