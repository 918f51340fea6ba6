"""Four episodes are enough only where follow-ups have shown them to be."""

import numpy as np
import pytest

from sb3_cameo import MeanReturn
from sb3_cameo.archive.archive import Archive
from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.standings import Entry, Lessons, Standard, Standings

LEVEL = 475


class Unscaled:
    radius = 1

    def scale(self, behaviours):
        return np.ones(1)


def is_member(returns, lessons, length=500, was_member=False):
    def entry(ticket, returns):
        outcomes = np.array([(value, 0, length, np.nan, value) for value in returns])
        return Entry(Evidence(ticket, np.zeros(1), outcomes, np.zeros(1), None), MeanReturn(), 0)

    entries, admitted = [entry(1, [500] * 64), entry(2, returns)], frozenset([1, 2] if was_member else [1])
    return Standings(entries, Standard(LEVEL, 0.05, 10), admitted, lessons, Unscaled()).member[1]


@pytest.mark.parametrize(
    ("followed", "overturned", "enters", "stays"),
    [(0, 0, False, False), (5, 0, False, True), (40, 1, True, True), (40, 4, False, True), (40, 8, False, False)],
)
def test_a_short_test_rests_on_the_follow_ups(followed, overturned, enters, stays):
    lessons = Lessons(followed=followed, overturned=overturned)
    assert is_member([500] * 4, lessons) == enters
    assert is_member([500] * 4, lessons, was_member=True) == stays
    assert is_member([500] * 8, lessons)


def test_a_flaw_short_episodes_or_a_catastrophe_call_for_the_full_test():
    trusted = Lessons(followed=100)
    assert not is_member([500] * 3, trusted)
    assert not is_member([500, 500, 500, 474], trusted)
    assert not is_member([500] * 4, trusted, length=50)
    assert not is_member([500] * 4, Lessons(followed=100, catastrophe=1.0))


def test_follow_ups_on_another_env_count_for_nothing():
    archive = Archive(Standard(LEVEL, 0.05), MeanReturn(), Unscaled(), actor=None, capacity=8)
    archive.lessons = Lessons(followed=100)
    archive.retest(only_inherited=True)
    assert not is_member([500] * 4, archive.lessons, was_member=True)


@pytest.mark.parametrize(
    ("later", "counts"),
    [([500] * 8, (1, 0)), ([500, 470, 500, 500], (1, 0)), ([100] + [500] * 7, (1, 1)), ([500] * 2, (0, 0))],
)
@pytest.mark.parametrize("look", [1, 2, 6])
def test_each_flawless_start_is_counted_once(later, counts, look):
    lessons, values = Lessons(), np.array([500.0] * 4 + later)
    for before in range(0, len(values), look):
        lessons.follow_up(values[: before + look], before, LEVEL)
        lessons.follow_up(values[: before + look] - 100, before, LEVEL)
    assert (lessons.followed, lessons.overturned) == counts


def test_a_nominees_catastrophe_spares_a_large_set_until_it_strikes_a_member():
    def n_members(n_before, struck):
        returns = np.full((101, 100), 500.0)
        returns[0 if struck else 100, 0] = -9500
        outcomes = returns[..., None] * [1, 0, 0, 0, 1] + [0, 0, 500, np.nan, 0]
        entries = [
            Entry(Evidence(i, None, rows, np.zeros(1), None), MeanReturn(), 0) for i, rows in enumerate(outcomes)
        ]
        admitted, lessons = frozenset(range(n_before)), Lessons(catastrophe=10_000)
        return len(Standings(entries, Standard(LEVEL, 0.05, 10), admitted, lessons, Unscaled()).members)

    assert n_members(80, struck=False) == 80
    assert n_members(8, struck=False) == n_members(80, struck=True) == 0
