import math
from dataclasses import replace

import numpy as np
import pytest

from sb3_cameo import CVaR, ExpReturn, MeanMinusSpread, MeanReturn, Record, Records


def record(returns, successes=math.nan, costs=0.0, name=""):
    columns = np.broadcast_arrays(np.asarray(returns, float), costs, 7.0, successes, 0.0)
    return Record.from_outcomes(np.column_stack(columns), np.zeros(2), name)


def test_a_record_holds_the_figures_of_its_episodes():
    result = record(np.arange(20), successes=np.arange(20) >= 5, costs=np.arange(20) < 2)
    assert (result.mean_return, result.worst_return, result.mean_length, result.n_episodes) == (9.5, 0, 7, 20)
    assert (result.cvar, result.success_rate, result.mean_cost) == pytest.approx((0.5, 0.75, 0.1))
    assert result.std_return == pytest.approx(math.sqrt(35))


def test_intervals_hold_the_mean_narrow_with_episodes_and_cover_the_cost():
    few, many = (record(np.arange(n) % 10, costs=np.arange(n) % 2) for n in (20, 500))
    assert 0 <= few.mean_low < many.mean_low < 4.5 < many.mean_high < few.mean_high <= 9
    assert 0 <= few.cost_low < many.cost_low < 0.5 < many.cost_high < few.cost_high <= 1


def test_a_tail_with_few_episodes_behind_it_is_not_printed():
    few, many = (str(Records([record(np.r_[-77, np.zeros(n - 1)])])) for n in (8, 100))
    assert "-7.7" in many.split() and few.split().count("-77") == 1 and "-" in few.split()


def test_one_episode_has_no_spread_or_interval():
    result = record([3])
    assert (result.mean_return, result.cvar) == (3, 3)
    assert np.isnan([result.std_return, result.mean_low, result.success_rate]).all()
    assert "nan" not in str(Records([result]))


def test_the_table_is_aligned_and_shows_only_what_is_known():
    plain = Records([record([1, 3], name="PPO"), record([-12345, -12345])])
    header, first, second = str(plain).splitlines()
    assert len(header) == len(first) == len(second)
    assert (first.split()[:2], second.split()[:2]) == (["PPO", "2"], ["1", "-12345"])
    assert "success" not in header and "cost" not in header
    rare_failure = Records([record(np.ones(1000), successes=np.arange(1000) > 0, costs=1.0)])
    assert ">99%" in str(rare_failure) and "cost" in str(rare_failure)
    assert len(str(plain[1:] + rare_failure).splitlines()) == 3
    assert len(str(Records()).splitlines()) == 1


def test_an_id_labels_a_record_in_any_slice_and_finds_it():
    records = Records(replace(record([1, n]), id=f"id{n}") for n in range(5))
    assert [line.split()[0] for line in str(records[3:]).splitlines()] == ["policy", "id3", "id4"]
    assert records["id3"] is records[3]
    with pytest.raises(KeyError, match="id9"):
        records["id9"]


def test_a_measure_has_a_mean_and_an_interval_that_allows_for_its_range():
    outcomes = np.zeros((40, 7))
    outcomes[:, 5], outcomes[:, 6] = np.arange(40) % 2, [math.nan, 3.0] * 20
    ranges = np.array([[0, 0], [0, 0], [0, 100], [3, 3]])
    result = Record.from_outcomes(outcomes, np.zeros(1), ranges=ranges, measured=["wear", "peak"])
    assert result.measures == {"wear": 0.5, "peak": 3} and result.measure_intervals["peak"] == (3, 3)
    low, high = result.measure_intervals["wear"]
    assert 0 < low < 0.5 and 5 < high < 20
    assert "wear interval" in str(Records([result, record([1, 2])]))


def test_to_pandas():
    frame = Records([record([1, 3], name="a"), record([5, 5], name="b")]).to_pandas()
    assert frame.query("std_return == 0")["name"].tolist() == ["b"]
    assert frame["mean_return"].tolist() == [2, 5]


@pytest.mark.parametrize(
    "utility, worth",
    [
        (MeanReturn(), 4.5),
        (CVaR(0.1), 0),
        (CVaR(0.25), (0 + 1 + 2 / 2) / 2.5),
        (CVaR(0.5), 2),
        (CVaR(1), 4.5),
        (MeanMinusSpread(2), 4.5 - 2 * math.sqrt(8.25)),
    ],
)
def test_a_utility_is_the_mean_of_its_values(utility, worth):
    returns = np.random.default_rng(0).permutation(10).astype(float)
    assert utility.score(returns, 1.0) == pytest.approx(worth)
    assert utility.values(returns).mean() == pytest.approx(worth)
    assert utility.values(np.full(5, 3.0)).tolist() == [3] * 5


@pytest.mark.parametrize("n", [8, 20, 200])
@pytest.mark.parametrize("utility", [CVaR(0.1), MeanMinusSpread(1)])
def test_the_values_of_a_utility_give_its_standard_error(utility, n):
    values = np.array([utility.values(returns) for returns in np.random.default_rng(0).normal(size=(1000, n))])
    claimed = np.sqrt(values.var(1, ddof=1).mean() / n)
    assert claimed == pytest.approx(values.mean(1).std(), rel=0.25)


def test_only_the_papers_utility_prefers_a_lottery():
    sure, lottery = np.ones(20), np.r_[10, np.zeros(19)]
    for utility in (MeanReturn(), CVaR(), MeanMinusSpread()):
        assert utility.score(sure, 1.0) > utility.score(lottery, 1.0)
    assert ExpReturn().score(sure, 1.0) < ExpReturn().score(lottery, 1.0)


@pytest.mark.parametrize(
    "kind, name, value",
    [(CVaR, "alpha", 0), (CVaR, "alpha", 1.5), (MeanMinusSpread, "weight", -1), (MeanReturn, "cost_weight", math.nan)],
)
def test_a_bad_setting_of_a_utility_is_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value})
