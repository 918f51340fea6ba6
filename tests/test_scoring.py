from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks import zoo
from benchmarks.scoring import SEED, count_distinct, judge, score, shortest_routes_found
from benchmarks.tasks import TASKS
from sb3_cameo.analysis.oracle import TabularOracle

UP, RIGHT, DOWN, LEFT = range(4)


class Rule:
    def __init__(self, act):
        self.act = act

    def predict(self, obs, *, deterministic):
        assert deterministic
        return self.act(obs), None


def follow(route, width):
    actions = np.zeros(48, dtype=int)
    for state, target in pairwise(route):
        actions[state] = {-width: UP, 1: RIGHT, width: DOWN, -1: LEFT}[target - state]
    return Rule(actions.take)


def balance(offset=0.0):
    return Rule(lambda obs: (obs @ [0.1, 0.3, 3, 1] > offset).astype(int))


PUMP = Rule(lambda obs: np.where(obs[..., 1] > 0, 2, 0))
SWING = Rule(lambda obs: np.where(obs[..., 5] > 0, 2, 0))


@pytest.mark.parametrize("name", [name for name in TASKS if name.startswith(("Cart", "Acro", "Mount", "Pend"))])
def test_scale_fits_the_observations(name):
    assert TASKS[name].make().observation_space.shape == (len(TASKS[name].scale),)


@pytest.mark.parametrize(
    "name, policy, limit", [("MountainCar-v0", PUMP, 200), ("Acrobot-v1", SWING, 500), ("Acrobot-v1", SWING, 30)]
)
def test_matches_one_episode_at_a_time(name, policy, limit):
    task = replace(TASKS[name], n_episodes=5, env_kwargs={"max_episode_steps": limit})
    env, returns, moments = task.make(), np.zeros(5), []
    for i in range(5):
        seen, done = [env.reset(seed=SEED + i)[0]], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(policy.act(seen[-1]))
            returns[i] += reward
            seen.append(obs)
            done = terminated or truncated
        moments.append([np.mean(seen[:-1], 0) / task.scale, np.std(seen[:-1], 0) / task.scale])
    result = score([policy], task)
    assert result.means[0] == pytest.approx(np.mean(returns))
    assert result.standard_errors[0] == pytest.approx(np.std(returns, ddof=1) / np.sqrt(5))
    assert result.behaviours[0] == pytest.approx(np.mean(moments, 0).ravel(), abs=1e-5)


@pytest.mark.parametrize("errors_short, solving, precision", [(0, 1, 1), (0.9, 0, 1), (1.1, 0, 0)])
def test_only_precision_forgives_a_standard_error(errors_short, solving, precision):
    task = replace(TASKS["MountainCar-v0"], n_episodes=5)
    first = score([PUMP], task)
    result = score([PUMP], replace(task, threshold=first.means[0] + errors_short * first.standard_errors[0]))
    assert (result.solving, result.distinct, result.precision) == (solving, solving, precision)


def test_cartpole():
    push = Rule(lambda obs: np.zeros(len(obs), dtype=int))
    result = score([balance(), push, balance(), balance(0.05)], TASKS["CartPole-v1"])
    assert (result.returned, result.solving, result.precision, result.distinct) == (4, 3, 0.75, 2)
    assert result.means == pytest.approx([500, 9.4, 500, 500], abs=0.5)


def test_distinct_is_greedy_and_euclidean():
    assert count_distinct([(0, 0), (0.1, 0.1), (0.11, 0.11), (0.2, 0.2)], TASKS["MountainCar-v0"]) == 2


def test_normalisation_reaches_only_the_policy():
    task, statistics = TASKS["CartPole-v1"], VecNormalize(make_vec_env("CartPole-v1"), epsilon=0)
    statistics.obs_rms.var[:] = [4, 1, 0.25, 16]
    normalised = Rule(lambda obs: balance().act(obs * np.sqrt(statistics.obs_rms.var)))
    assert score([normalised], task, statistics) == score([balance()], task)


def test_cliff_tells_a_pit_from_a_route_of_21_moves():
    route_21 = [36, 24, 12, 0, 1, 13, 25, 26, 14, 15, 16, 17, 18, 19, 20, 21, 22, 34, 35, 47]
    route_21[9:9] = [2, 3]
    route_23 = [*route_21[:12], 27, 28, *route_21[12:]]
    result = score([follow(route, 12) for route in (route_21, [36, 37], route_23)], TASKS["Cliff"])
    assert (result.means, result.solves) == ((-10, -10, -12), (True, False, False))
    assert result.precision == 1 / 3


@pytest.mark.parametrize("name", ["CliffWalking-v1", "CliffWalking-v1-100"])
def test_cliffwalking_is_scored_over_100_steps(name):
    assert score([follow([], 12), follow([36, *range(24, 36), 47], 12)], TASKS[name]).means == (-100, -13)
    assert TASKS[name].make().spec.max_episode_steps == (100 if name.endswith("100") else None)


def test_gridworld_routes():
    task = TASKS["Gridworld"]
    shortest = TabularOracle(task.make()).optimal_routes()
    detour = (0, 4, 8, 9, 10, 6, 7, 11, 15)
    result = score([follow(route, 4) for route in (*shortest[:4], shortest[0], detour)], task)
    assert (result.solving, result.distinct, shortest_routes_found(result, task)) == (6, 5, (4, 6))


def test_frozenlake_agrees_with_the_oracle():
    oracle = TabularOracle(TASKS["FrozenLake-v1"].make())
    policy = Rule(oracle.optimal_policy[0].take)
    result = score([policy], TASKS["FrozenLake-v1"])
    assert result.means[0] == pytest.approx(oracle.evaluate(policy).mean, abs=4 * result.standard_errors[0])


def test_exact_policies_differ_only_in_states_that_they_reach():
    task = TASKS["FrozenLake-v1-exact"]
    best = TabularOracle(task.make()).optimal_policy[0]
    in_a_hole, on_the_way = best.copy(), best.copy()
    in_a_hole[5] += 1
    on_the_way[6] = 2 - best[6]  # left and right are equally good between the two holes
    result = score([Rule(actions.take) for actions in (best, in_a_hole, on_the_way, 0 * best)], task)
    assert (result.solves, result.distinct, result.precision) == ((True, True, True, False), 2, 0.75)
    assert result.means[0] == pytest.approx(0.74, abs=0.005)


def test_giving_up_changes_no_decision():
    task = replace(TASKS["MountainCar-v0"], n_episodes=5)
    full = judge(PUMP, task)
    assert judge(PUMP, replace(task, threshold=full.mean), give_up=True).solves
    early = judge(PUMP, replace(task, threshold=-20), give_up=True)
    assert not early.solves and full.mean < early.mean == -21


def test_empty_set_and_bad_tasks():
    empty = score([], TASKS["Cliff"])
    assert empty.returned == empty.solving == empty.distinct == 0 and np.isnan(empty.precision)
    with pytest.raises(ValueError, match="no threshold"):
        score([], replace(TASKS["Cliff"], threshold=None))
    with pytest.raises(ValueError, match="no time limit"):
        score([PUMP], replace(TASKS["CliffWalking-v1"], scoring_limit=None))


def test_zoo_trains_once_and_stops_when_solved(tmp_path, monkeypatch):
    monkeypatch.setattr(zoo, "CACHE", tmp_path)
    easy = replace(TASKS["CartPole-v1"], threshold=1)
    trained, cost = zoo.train("a2c", "Acrobot-v1", 0, 160), zoo.time_to_solve("ppo", easy, 0)
    assert trained.steps == 160 and trained.vec_normalize.obs_rms.count > 160 and not trained.vec_normalize.training
    assert cost.solved and cost.steps == 1024
    monkeypatch.delattr(zoo, "build")
    assert zoo.train("a2c", "Acrobot-v1", 0, 160).cpu_seconds == trained.cpu_seconds
    assert zoo.time_to_solve("ppo", easy, 0) == cost
