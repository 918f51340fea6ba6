"""The NumPy path of ``predict`` against SB3's own."""

import copy
import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import nn
from torch.nn.utils import prune

from sb3_cameo import LinearPolicy, MlpPolicy
from sb3_cameo.policies.shortcut import quick_actions

VECTOR, STATES, FORCES = spaces.Box(-3, 3, (3,)), spaces.Discrete(5, start=2), spaces.Box(-2, 4, (2,))
POINT = np.float32([0.5, -1, 2])


def outcome(predict, *arguments):
    try:
        action, _ = predict(*arguments)
    except Exception as error:
        return type(error), str(error)
    return type(action), action.dtype, action.shape, action.ravel().tolist()


def assert_as_in_sb3(policy, observation):
    *kind, values = outcome(policy.predict, observation)
    *expected_kind, expected = outcome(BasePolicy.predict, policy, observation)
    assert kind == expected_kind
    assert values == pytest.approx(expected, abs=1e-5, nan_ok=True)


@pytest.mark.parametrize("observation_space", [VECTOR, STATES, spaces.Box(0, 9, (2, 2), int), spaces.Box(0, 1, ())])
@pytest.mark.parametrize(
    ("action_space", "kwargs"),
    [
        (spaces.Discrete(3), {}),
        (spaces.Discrete(3, start=-1), {"net_arch": []}),
        (spaces.MultiDiscrete([2, 3]), {"activation_fn": nn.ReLU}),
        (spaces.MultiBinary(2), {}),
        (FORCES, {"output_limit": 0.1}),
        (spaces.Box(-0.1, 0.1, (2, 1), np.float64), {"squash_output": False}),
        (spaces.Box(-np.inf, np.inf, ()), {}),
    ],
)
def test_plain_observations_skip_torch_and_give_the_same_actions(observation_space, action_space, kwargs):
    th.manual_seed(0)
    observation_space.seed(0)
    policy = MlpPolicy(observation_space, action_space, **kwargs)
    batch = np.array([observation_space.sample() for _ in range(6)])
    for observation in (batch, batch[:1], batch[0]):
        assert quick_actions(policy, observation) is not None
        assert_as_in_sb3(policy, observation)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("space", [VECTOR, STATES])
def test_odd_observations_meet_the_same_fate(space):
    policy = MlpPolicy(space, FORCES)
    arrays = [np.zeros(shape) for shape in [(), (0,), (0, 3), (4,), (3, 1), (1, 1, 3)]]
    values = [np.full(3, value) for value in (np.nan, np.inf, 1e300, True, "a", None, 3, 9, np.uint8(3))]
    for observation in [*arrays, *values, 1, 2, 6, 7, 2.5, True, [2, 3, 4], (POINT, {}), {"a": POINT}, None]:
        assert_as_in_sb3(policy, observation)


@pytest.mark.parametrize(
    "change",
    [
        lambda policy: policy.action_net[0].weight.data.neg_(),
        lambda policy: policy.load_from_vector(-policy.parameters_to_vector()),
        lambda policy: policy.load_state_dict(MlpPolicy(VECTOR, FORCES).state_dict(), assign=True),
        lambda policy: policy.action_net.__setitem__(1, nn.Sigmoid()),
        lambda policy: policy.action_net.__setitem__(2, nn.Linear(3, 2)),
        lambda policy: policy.action_net.register_forward_hook(lambda module, inputs, outputs: -outputs),
        lambda policy: prune.l1_unstructured(policy.action_net[0], "weight", 0.9),
        lambda policy: setattr(policy, "action_space", spaces.Box(5, 6, (2,))),
        lambda policy: setattr(policy, "squash", False),
        lambda policy: policy.double(),
    ],
)
def test_no_change_to_a_policy_is_missed(change):
    th.manual_seed(0)
    policy = MlpPolicy(VECTOR, FORCES)
    before = outcome(policy.predict, POINT)
    change(policy)
    assert outcome(policy.predict, POINT) != before
    assert_as_in_sb3(policy, POINT)


def test_a_subclass_keeps_its_own_forward_pass():
    class Still(LinearPolicy):
        def forward(self, obs, deterministic=True):
            return 0 * super().forward(obs)

    assert not Still(VECTOR, FORCES).predict(POINT)[0].any()


def test_predict_leaves_training_mode_passes_the_state_on_and_keeps_the_policy_portable():
    policy, state = MlpPolicy(VECTOR, FORCES).train(), (np.zeros(1),)
    action, _ = policy.predict(POINT)
    assert not policy.training and policy.predict(POINT, state)[1] is state
    for twin in (copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))):
        assert twin.predict(POINT)[0] == pytest.approx(action, abs=1e-5)
