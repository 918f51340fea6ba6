import gymnasium as gym
import numpy as np
import pytest

from benchmarks.risk import GAMBLE, SURE, Gamble, exact_cvar, options_found
from benchmarks.robustness import CHANGES, changed_task
from benchmarks.tasks import TASKS
from sb3_cameo import CAMEO, CVaR, MeanMinusSpread, MeanReturn
from sb3_cameo.analysis import TabularOracle, profile, rank
from sb3_cameo.emitters import AdaptiveChains
from tests.envs import learn_until, set_size

CLIFF = "sb3_cameo/Cliff-v0"


class Table:
    """On the Cliff, climb to a row, follow it, and go down at the end."""

    def __init__(self, row):
        rows, columns = np.divmod(np.arange(48), 12)
        self.actions = np.where(columns == 11, 2, np.where(rows > row, 0, 1))

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return self.actions[observation], None


class Tempting(Gamble):
    """The gamble is the best on average."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * (2 if action == GAMBLE else 1), *rest


def test_the_set_holds_the_sure_option_and_the_fair_gamble_once_each():
    model = CAMEO("MlpPolicy", Gamble(), target_return=0.8, seed=0).learn(15_000)
    assert options_found(model, "safest") == [SURE, GAMBLE]


@pytest.mark.parametrize(
    "settings, choice",
    [
        ({}, GAMBLE),
        ({"utility": CVaR(0.2)}, SURE),
        ({"utility": MeanMinusSpread(1)}, SURE),
        ({"utility": MeanReturn(cost_weight=4), "cost": "broke"}, SURE),
    ],
)
def test_the_risk_attitude_decides_what_is_found(settings, choice):
    model = CAMEO("MlpPolicy", Tempting(), tolerance=0.25, emitters=[AdaptiveChains], seed=0, **settings)
    learn_until(model.learn(3000), set_size, limit=20_000)
    assert set(options_found(model)) == {choice}
    assert model.predict(np.array(0))[0] == choice


def test_with_a_cost_safest_is_the_least_costly():
    model = CAMEO("MlpPolicy", Tempting(), target_return=0.8, cost=lambda info: not info["broke"], seed=0).learn(8_000)
    assert options_found(model, "safest")[0] == GAMBLE
    assert model.records(1, "safest")[0].mean_cost == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    "slip, select, winner", [(0, "safest", "edge"), (0.02, "best", "edge"), (0.1, "safest", "top")]
)
def test_ranking_agrees_with_the_exact_figures(slip, select, winner):
    env, routes = gym.make(CLIFF, slip=slip), {"edge": Table(2), "top": Table(0)}
    assert max(routes, key=lambda name: exact_cvar(routes[name], env, 1 if select == "best" else 0.1)) == winner
    assert rank(routes, env, 800, select, seed=0).best is routes[winner]


def test_a_profile_agrees_with_the_exact_figures():
    env, policy = gym.make(CLIFF, slip=0.1), Table(2)
    (record,), exact = profile(policy, env, 1500, seed=0), TabularOracle(env).evaluate(policy)
    assert record.mean_return == pytest.approx(exact.mean, abs=4 * np.sqrt(exact.variance / 1500))
    assert record.std_return**2 == pytest.approx(exact.variance, rel=0.15)
    assert 1 - record.success_rate == pytest.approx(exact.failure_probability, abs=0.05)
    assert record.cvar == pytest.approx(exact_cvar(policy, env), abs=1)
    assert exact_cvar(policy, env, 1) == pytest.approx(exact.mean)


@pytest.mark.parametrize("env_id, change", [(env_id, change) for env_id in CHANGES for change in CHANGES[env_id]])
def test_each_change_of_the_benchmark_changes_the_dynamics(env_id, change):
    envs = TASKS[env_id].make(), changed_task(env_id, change).make()
    assert np.array_equal(*(env.reset(seed=0)[0] for env in envs))
    assert not np.allclose(*([env.step(action)[0] for action in (0, 1, 1)] for env in envs), atol=1e-3)
