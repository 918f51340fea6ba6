from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest

from sb3_cameo import CAMEO
from sb3_cameo.analysis import profile
from sb3_cameo.archive.farthest import SHORTLIST, farthest_first


class Menu(gym.Env):
    """Choose a dish and eat it for ten steps. Later dishes are better on average, and vary more."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.choices = []
        return 0, {}

    def step(self, action):
        self.choices.append(int(action))
        dish, over = self.choices[0], len(self.choices) == 10
        return 1, over * (dish + dish * self.np_random.choice([-2.0, 2.0])), over, False, {}


@pytest.fixture(scope="module")
def model():
    def dish(episode):
        return 100 * episode.actions[0]

    return CAMEO("MlpPolicy", Menu(), target_return=-1, behaviour=dish, seed=0).learn(25_000)


def dishes(model, *args):
    return [int(policy.predict(np.array(0))[0]) for policy in model.sample_policies(*args)]


def test_each_way_to_select(model):
    assert dishes(model, 1, "best") == [2]
    assert dishes(model, None, "safest") == [0, 1, 2]
    assert dishes(model, None, "diverse") == [2, 0, 1]
    assert dishes(model, 1, lambda record: -abs(record.std_return - 2)) == [1]


def test_a_function_sees_the_users_descriptor_in_the_users_units(model):
    assert dishes(model, 1, lambda record: -abs(record.behaviour[0] - 100)) == [1]


@pytest.mark.parametrize("select", ["diverse", "best", "safest", lambda record: record.std_return])
def test_records_belong_to_the_policies_in_the_same_places(model, select):
    records = model.records(select=select)
    assert [record.behaviour[0] / 100 for record in records] == pytest.approx(dishes(model, None, select))
    fresh = profile(model.sample_policies(select=select), Menu(), 20, seed=0)
    assert [record.worst_return for record in records] == [record.worst_return for record in fresh]
    assert dishes(model, 2, select) == dishes(model, None, select)[:2]


@pytest.mark.parametrize("select", ["safe", 3, lambda r: r.success_rate, lambda r: r.returns, lambda r: "yes"])
def test_a_bad_select_is_refused(model, select):
    with pytest.raises(ValueError, match="select"):
        model.sample_policies(select=select)


@pytest.mark.parametrize("excluded", [None, -np.inf])
def test_a_function_can_exclude_policies(model, excluded):
    def steady(record):
        return record.mean_return if record.std_return < 3 else excluded

    assert dishes(model, None, steady) == [1, 0]
    with pytest.warns(UserWarning, match="2 verified policies, fewer than the 3 asked for.*excluded 1"):
        assert len(model.records(3, steady)) == 2
    with pytest.warns(UserWarning, match="excluded 3"):
        assert model.sample_policies(select=lambda record: excluded) == []


def test_farthest_first_spreads_out_and_never_repeats():
    points = np.array([[0.0], [1], [10], [4], [4]])
    assert farthest_first(points, [0], 9).tolist() == [0, 2, 3, 1, 4]


@pytest.mark.parametrize("width", [2, 30])
def test_farthest_first_is_exact_beyond_its_shortlist(width):
    points = np.random.default_rng(0).integers(20, size=(3 * SHORTLIST, width)).astype(float)
    order = farthest_first(points, [5], len(points))
    assert order[0] == 5 and sorted(order) == list(range(len(points)))
    nearest = np.full(len(points), np.inf)
    for last, following in pairwise(order):
        nearest = np.minimum(nearest, np.square(points - points[last]).sum(1))
        assert nearest[following] == nearest.max()
    assert np.array_equal(farthest_first(points, [5], 300), order[:300])
