import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from stable_baselines3.common.env_checker import check_env as sb3_check

from sb3_cameo.envs import GridEnv

UP, RIGHT, DOWN, LEFT = range(4)
IDS = ["sb3_cameo/Gridworld-v0", "sb3_cameo/Cliff-v0"]


def walk(env, actions):
    env.reset(seed=0)
    return [env.step(action) for action in actions]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", IDS)
@pytest.mark.parametrize("slip", [0, 0.2])
def test_passes_both_checkers(env_id, slip):
    env = gym.make(env_id, slip=slip).unwrapped
    gymnasium_check(env)
    sb3_check(env)


def test_goal_pit_and_time_limit():
    env = gym.make("sb3_cameo/Cliff-v0")
    steps = walk(env, [UP] + 11 * [RIGHT] + [DOWN])
    assert [step[1:4] for step in steps[:-1]] == 12 * [(-1, False, False)]
    assert steps[-1] == (47, 10, True, False, {"is_success": True})
    assert walk(env, [RIGHT]) == [(37, -10, True, False, {"is_success": False})]
    assert walk(env, 100 * [LEFT])[-1] == (36, -1, False, True, {"is_success": False})


def test_moves_match_cliffwalking():
    ours, theirs = gym.make("sb3_cameo/Cliff-v0").unwrapped, gym.make("CliffWalking-v1").unwrapped
    assert ours.shape == ours.desc.shape == theirs.shape
    assert np.array_equal(ours.initial_state_distrib, theirs.initial_state_distrib)
    for state, action in np.ndindex(37, 4):
        [(_, target, reward, _)], [(_, their_target, their_reward, _)] = ours.P[state][action], theirs.P[state][action]
        assert reward == -10 if their_reward == -100 else target == their_target


@pytest.mark.parametrize("layout", [["S#G", "..."], "\n  S#G\n  ...\n"])
def test_walls_block(layout):
    assert [step[0] for step in walk(GridEnv(layout), [RIGHT, DOWN, RIGHT, UP, RIGHT, UP])] == [0, 3, 4, 4, 5, 2]


def test_slip_goes_sideways():
    env, n = GridEnv(["..G", ".S.", "..."], slip=0.3), 5000
    env.reset(seed=0)
    counts = np.zeros(9)
    for _ in range(n):
        counts[env.step(UP)[0]] += 1
        env.reset()
    assert np.flatnonzero(counts).tolist() == [1, 3, 5]
    assert counts[[1, 3, 5]] / n == pytest.approx([0.7, 0.15, 0.15], abs=4 * 0.5 / np.sqrt(n))


def test_no_random_draw_without_slip():
    env = GridEnv()
    env.reset(seed=0)
    before = env.np_random.bit_generator.state
    assert env.step(np.array(DOWN))[0] == 4  # predict() gives a 0-d array
    assert env.np_random.bit_generator.state == before


def test_render():
    text, image = (GridEnv(["S.#", "X.G"], render_mode=mode) for mode in ("ansi", "rgb_array"))
    walk(text, [RIGHT])
    assert text.render() == "S @ #\nX . G\n"
    before = image.render()
    walk(image, [RIGHT])
    changed = (image.render() != before).reshape(2, 64, 3, 64, 3).any((1, 3, 4))
    assert changed.tolist() == [[True, True, False], [False, False, False]]


@pytest.mark.parametrize(
    "kwargs, message",
    [
        ({"layout": []}, "equal length"),
        ({"layout": ["S.", "G"]}, "equal length"),
        ({"layout": ["S?G"]}, "unknown cells"),
        ({"layout": ["SSG"]}, "exactly one S"),
        ({"layout": ["S.."]}, "at least one G"),
        ({"slip": 1.5}, "slip"),
        ({"render_mode": "human"}, "render_mode"),
    ],
)
def test_bad_arguments(kwargs, message):
    with pytest.raises(ValueError, match=message):
        GridEnv(**kwargs)


@pytest.mark.parametrize("action", [-1, 4, 1.5, None])
def test_bad_action(action):
    with pytest.raises(ValueError, match="action must be"):
        GridEnv().step(action)
