import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_cameo import CAMEO
from tests.envs import LENGTH, Match, mean_return, solve


def pair(space, low, high):
    return space, [np.full(space.shape, value, space.dtype) for value in (low, high)]


OBSERVATIONS = {
    "matrix": pair(spaces.Box(-1, 1, (2, 3)), -1, 1),
    "scalar": pair(spaces.Box(-1, 1, ()), -1, 1),
    "float64": pair(spaces.Box(-1, 1, (2,), np.float64), -1, 1),
    "integers": pair(spaces.Box(-50, 50, (2,), np.int16), -7, 40),
    "booleans": pair(spaces.Box(0, 1, (2,), bool), 0, 1),
    "channel-last image": pair(spaces.Box(0, 255, (4, 4, 3), np.uint8), 10, 200),
    "Discrete": (spaces.Discrete(5), [1, 4]),
    "Discrete with start": (spaces.Discrete(3, start=-1), [-1, 1]),
    "MultiDiscrete": pair(spaces.MultiDiscrete([2, 3]), 0, 1),
    "MultiDiscrete with start": pair(spaces.MultiDiscrete([2, 3], start=[5, 4]), 5, 6),
    "MultiBinary": pair(spaces.MultiBinary(3), 0, 1),
    "2-D MultiBinary": pair(spaces.MultiBinary([2, 2]), 0, 1),
}
ACTIONS = {
    "Discrete with start": (spaces.Discrete(3, start=-1), [-1, 1]),
    "MultiDiscrete": (spaces.MultiDiscrete([2, 3]), [[0, 2], [1, 0]]),
    "MultiDiscrete with start": (spaces.MultiDiscrete([2, 2], start=[3, -2]), [[3, -1], [4, -2]]),
    "MultiBinary": (spaces.MultiBinary(2), [[0, 1], [1, 0]]),
    "Box": (spaces.Box(2, 6, (1,)), [[2.5], [5]]),
    "Box matrix": (spaces.Box(-1, 1, (1, 2), np.float64), [[[-1, 1]], [[1, -1]]]),
    "unbounded Box": (spaces.Box(-np.inf, np.inf, (1,)), [[-1.5], [2]]),
    "half-bounded Box": (spaces.Box(0, np.inf, (1,)), [[0], [1.5]]),
}


def assert_learned(model, env, least):
    assert mean_return(model, env) >= least
    assert all(mean_return(policy, env) >= least for policy in model.sample_policies())


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_learns_from_each_kind_of_observation(name):
    assert_learned(solve(Match(*OBSERVATIONS[name])), Match(*OBSERVATIONS[name]), LENGTH)


@pytest.mark.parametrize("name", ACTIONS)
def test_learns_each_kind_of_action(name):
    space, actions = ACTIONS[name]
    # A policy that ignores the cue gets 2.5 at most with a Box, and 5 otherwise.
    target = 7 if isinstance(space, spaces.Box) else LENGTH - 0.5
    model = solve(Match(action_space=space, actions=actions), target_return=target)
    assert_learned(model, Match(action_space=space, actions=actions), target - 2)


@pytest.mark.parametrize(
    "names", [("matrix", "Discrete with start", "MultiDiscrete", "MultiBinary"), ("scalar", "Discrete")]
)
def test_learns_from_dict_observations(names):
    space = spaces.Dict({name: OBSERVATIONS[name][0] for name in names})
    observations = [{name: OBSERVATIONS[name][1][cue] for name in names} for cue in range(2)]
    assert_learned(solve(Match(space, observations), "MultiInputPolicy"), Match(space, observations), LENGTH)


@pytest.mark.parametrize("policy", ["CnnPolicy", "MultiInputPolicy"])
def test_learns_from_images_through_a_cnn(policy):
    space, observations = pair(spaces.Box(0, 255, (36, 36, 3), np.uint8), 10, 200)
    kwargs = {"features_dim": 8}
    if policy == "MultiInputPolicy":
        space = spaces.Dict(image=space, noise=spaces.Discrete(2))
        observations, kwargs = [{"image": image, "noise": 0} for image in observations], {"cnn_output_dim": 8}
    model = solve(Match(space, observations), policy, policy_kwargs={"features_extractor_kwargs": kwargs})
    assert_learned(model, Match(space, observations), LENGTH)


def test_tuple_observations_are_refused_with_a_wrapper_that_works():
    with pytest.raises(ValueError, match="FlattenObservation"):
        CAMEO("MlpPolicy", "Blackjack-v1")
    env = gym.wrappers.FlattenObservation(gym.make("Blackjack-v1"))
    # Random play loses 0.39 a hand.
    assert mean_return(solve(env, target_return=-0.28), env, 1000) > -0.35


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"observation_space": spaces.Text(3)}, "Unsupported observation space Text"),
        ({"observation_space": spaces.Dict(a=spaces.Dict(b=spaces.Discrete(2)))}, "Unsupported observation space"),
        ({"action_space": spaces.Dict(a=spaces.Discrete(2))}, "Unsupported action space Dict"),
        ({"action_space": spaces.Box(0, 3, (1,), int)}, "use MultiDiscrete"),
        ({"observation_space": spaces.Dict(a=spaces.Discrete(2))}, "must use `MultiInputPolicy`"),
    ],
)
def test_unsupported_spaces_are_named(kwargs, message):
    with pytest.raises(ValueError, match=message):
        CAMEO("MlpPolicy", Match(**kwargs))
