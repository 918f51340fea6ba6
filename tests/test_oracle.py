from math import comb

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN

from sb3_cameo import MlpPolicy
from sb3_cameo.analysis.oracle import Evaluation, TabularOracle
from sb3_cameo.envs import GridEnv

UP, RIGHT, DOWN, LEFT = range(4)


@pytest.mark.parametrize("name, n_routes, moves", [("Gridworld", 6, 6), ("Cliff", 1, 13)])
def test_our_grids(name, n_routes, moves):
    env = gym.make(f"sb3_cameo/{name}-v0")
    oracle = TabularOracle(env)
    assert oracle.optimal_value == env.spec.reward_threshold == 11 - moves
    assert [len(route) for route in oracle.optimal_routes()] == n_routes * [moves + 1]
    assert oracle.evaluate(oracle.optimal_policy) == Evaluation(11 - moves, 0, 0)


def test_routes_of_an_open_grid_are_binomial():
    oracle = TabularOracle(GridEnv(["S....", ".....", ".....", "....G"]), horizon=20)
    assert len(oracle.optimal_routes(max_routes=comb(7, 3))) == comb(7, 3)
    with pytest.raises(ValueError, match="more than 34 optimal routes"):
        oracle.optimal_routes(max_routes=34)


def test_horizon_is_exact():
    env = gym.make("sb3_cameo/Cliff-v0")
    assert [TabularOracle(env, horizon).optimal_value for horizon in (5, 12, 13)] == [-5, -10, -2]
    assert TabularOracle(env, 1).optimal_routes() == [(36, 24), (36, 36)]
    assert TabularOracle(gym.wrappers.TimeLimit(env, 500)).horizon == 100
    assert TabularOracle(gym.wrappers.TimeLimit(GridEnv(), 7)).horizon == 7


def test_truncated_geometric_closed_form():
    slip, horizon = 0.6, 5
    moves = np.arange(1, horizon + 1)
    chances = np.append((1 - slip) * slip ** (moves - 1), slip**horizon)
    returns = np.append(11 - moves, -horizon)
    result = TabularOracle(GridEnv(["SG"], slip=slip), horizon).evaluate([RIGHT, RIGHT])
    assert result.mean == pytest.approx(chances @ returns)
    assert result.variance == pytest.approx(chances @ returns**2 - (chances @ returns) ** 2)
    assert result.failure_probability == pytest.approx(slip**horizon)


@pytest.mark.parametrize(
    "env_id, kwargs, bad_reward",
    [
        ("sb3_cameo/Gridworld-v0", {"slip": 0.3}, -10),
        ("FrozenLake-v1", {}, 0),
        ("CliffWalking-v1", {"is_slippery": True, "max_episode_steps": 60}, -100),
        ("Taxi-v4", {"max_episode_steps": 13}, -10),
    ],
)
def test_agrees_with_monte_carlo(env_id, kwargs, bad_reward):
    env, n = gym.make(env_id, **kwargs), 1000
    oracle = TabularOracle(env)
    exact = oracle.evaluate(oracle.optimal_policy)
    assert exact.mean == pytest.approx(oracle.optimal_value)
    returns, failed = np.zeros((2, n))
    for episode in range(n):
        state, _ = env.reset(seed=episode)
        for actions in oracle.optimal_policy:
            state, reward, terminated, _, _ = env.step(actions[state])
            returns[episode] += reward
            if reward == bad_reward and (terminated or reward < 0):
                failed[episode] = True
            if terminated:
                break
        else:
            failed[episode] = True
    squares = (returns - exact.mean) ** 2
    for samples, value in ((returns, exact.mean), (squares, exact.variance), (failed, exact.failure_probability)):
        assert samples.mean() == pytest.approx(value, abs=4 * samples.std() / np.sqrt(n))


def test_failure_default_and_override():
    cliff, walking = TabularOracle("sb3_cameo/Cliff-v0"), TabularOracle("CliffWalking-v1", 10)
    jump, stay = np.full(48, RIGHT), np.full(48, LEFT)
    assert cliff.evaluate(jump) == Evaluation(-10, 0, 1)
    assert cliff.evaluate(stay) == Evaluation(-100, 0, 1)
    assert walking.evaluate(jump, timeout_fails=False) == Evaluation(-1000, 0, 1)
    assert walking.evaluate(stay, timeout_fails=False) == Evaluation(-10, 0, 0)
    assert cliff.evaluate(jump, lambda *step: False).failure_probability == 0
    assert cliff.evaluate(cliff.optimal_policy, lambda *step: step == (24, RIGHT, 25, -1, False)) == Evaluation(
        -2, 0, 1
    )


def test_ties_go_to_the_quickest_ending():
    oracle = TabularOracle(gym.make("FrozenLake-v1", is_slippery=False))
    assert oracle.evaluate(oracle.optimal_policy[0]) == Evaluation(1, 0, 0)
    with pytest.raises(ValueError, match="more than 10000"):
        oracle.optimal_routes()


def test_takes_an_sb3_model():
    env = gym.make("sb3_cameo/Gridworld-v0", slip=0.2)
    model, oracle = DQN("MlpPolicy", env, buffer_size=1, seed=0), TabularOracle(env)
    actions = [model.predict(state, deterministic=True)[0] for state in range(16)]
    assert oracle.evaluate(model) == oracle.evaluate(model.policy) == oracle.evaluate(actions)
    with pytest.raises(ValueError, match="not the states"):
        TabularOracle(gym.wrappers.FlattenObservation(env)).evaluate(model)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: TabularOracle("CartPole-v1"), "not tabular"),
        (lambda: TabularOracle("CliffWalking-v1"), "no time limit"),
        (lambda: TabularOracle("FrozenLake-v1", 0), "horizon must be an integer"),
        (lambda: TabularOracle("FrozenLake-v1").optimal_routes(), "deterministic"),
        (lambda: TabularOracle("FrozenLake-v1").evaluate([0, 1]), "shape"),
        (lambda: TabularOracle("FrozenLake-v1").evaluate(16 * [-1]), "from 0 to 3"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_policy_that_needs_masks_is_not_evaluated_without_them():
    env = gym.make("Taxi-v4")
    policy = MlpPolicy(env.observation_space, env.action_space)
    policy.mask_source = "info"
    with pytest.raises(ValueError, match="under masks"):
        TabularOracle(env).evaluate(policy)
