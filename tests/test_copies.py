"""Copies of models learn on, and saved policies act the same."""

import copy
import pickle

import cloudpickle
import numpy as np
import pytest
from sb3_contrib.ars.policies import ARSLinearPolicy, ARSPolicy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

from sb3_cameo import CAMEO
from tests.envs import weights
from tests.lines import Line, check_records, fill
from tests.test_saving import load, to_bytes


class Dense(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 8)
        self.layer = nn.Linear(1, 8)

    def forward(self, observations):
        return self.layer(observations)


def pickled(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(
    "duplicate",
    [
        pickled,
        copy.deepcopy,
        lambda model: pickle.loads(cloudpickle.dumps(model)),
        lambda model: copy.deepcopy(load(to_bytes(model), model.get_env())),
    ],
    ids=["pickle", "deepcopy", "cloudpickle", "loaded"],
)
@pytest.mark.parametrize(
    "make", [Line, lambda: VecFrameStack(VecNormalize(DummyVecEnv([Line] * 2), norm_reward=False), 2)]
)
def test_a_copy_learns_on_by_itself(duplicate, make):
    model = fill(make(), rehearsal=60, verbose=1)
    before, clone = weights(model), duplicate(model)
    assert weights(clone) == before
    assert clone.learn(400, reset_num_timesteps=False).num_timesteps == model.num_timesteps + 400
    check_records(clone, clone.get_env())
    assert weights(model) == before and clone.get_env() is not model.get_env()


def test_a_copy_keeps_the_factory_for_its_workers():
    assert pickled(CAMEO("MlpPolicy", lambda: make_vec_env(Line), n_workers=1)).learn(50).num_timesteps == 50


@pytest.mark.parametrize(
    ("policy_class", "kwargs"),
    [
        (ActorCriticPolicy, {"features_extractor_class": Dense, "share_features_extractor": False, "net_arch": [8]}),
        (ARSPolicy, {"net_arch": [4], "with_bias": False}),
        (ARSLinearPolicy, {"with_bias": True}),
    ],
)
def test_a_saved_policy_keeps_every_argument(policy_class, kwargs, tmp_path):
    observations = np.linspace(-3, 3, 50, dtype=np.float32)[:, None]
    for policy in fill(Line(1), policy_class, policy_kwargs=kwargs).sample_policies():
        pickled(policy).save(tmp_path / "policy.pt")
        loaded = policy_class.load(tmp_path / "policy.pt")
        assert np.array_equal(loaded.parameters_to_vector(), policy.parameters_to_vector())
        assert np.array_equal(*(each.predict(observations, deterministic=True)[0] for each in (loaded, policy)))
