import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_cameo import MlpPolicy
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.dense import ACROSS_MIN_WIDTH

VECTOR = spaces.Box(-3, 3, (3,), np.float64)
CASES = [
    (VECTOR, spaces.Discrete(3), {}, False),
    (VECTOR, spaces.Box(-1, 1, (2,)), {"net_arch": []}, False),
    (VECTOR, spaces.Box(-2, 2, (1,)), {"activation_fn": nn.ReLU, "output_limit": 0.5}, False),
    (VECTOR, spaces.Box(0.1, 0.7, (2, 2), np.float64), {"net_arch": [40, 30], "activation_fn": nn.ELU}, False),
    (VECTOR, spaces.Box(np.float32([-1, 0]), np.float32([3, np.inf])), {"net_arch": [6, 5]}, True),
    (spaces.Box(-1, 1, (2, 2)), spaces.Box(-1, 1, ()), {"squash_output": False}, False),
    (spaces.Discrete(7, start=-2), spaces.MultiDiscrete([2, 3], start=[1, 0]), {}, False),
    (spaces.Discrete(7), spaces.Discrete(4, start=3), {"net_arch": []}, False),
    (spaces.Discrete(7), spaces.MultiBinary(3), {}, True),
]


@pytest.mark.parametrize("width", [1, 5, ACROSS_MIN_WIDTH])
@pytest.mark.parametrize(("observation_space", "action_space", "kwargs", "last_layer_only"), CASES)
def test_each_row_acts_as_its_own_policy(observation_space, action_space, kwargs, last_layer_only, width):
    actor = Actor(MlpPolicy(observation_space, action_space, **kwargs), last_layer_only)
    batch, rng = actor.batch(width), np.random.default_rng(0)
    weights = rng.normal(size=(width, actor.n_weights)).astype(np.float32)
    observation_space.seed(0)
    observations = np.array([observation_space.sample() for _ in range(width)])
    first = batch.act(actor.encode(observations))
    untouched = first.copy()
    for row, vector in enumerate(weights):
        batch.set(row, vector)
    actions = batch.act(actor.encode(observations))
    assert np.array_equal(first, untouched) and actions.flags.c_contiguous
    assert all(np.asarray(action) in action_space for action in actions)
    for row in range(0, width, 1 + width // 10):
        actor.load(weights[row])
        expected, _ = BasePolicy.predict(actor.policy, observations[[row]])
        assert actions[[row]] == pytest.approx(expected, abs=1e-4) and actions.dtype == expected.dtype
