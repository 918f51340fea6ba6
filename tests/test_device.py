"""No GPU is needed: its presence is mocked, and the code meant for it runs on the CPU and the meta device."""

from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from torch import nn

from sb3_cameo import CAMEO, CnnPolicy, MlpPolicy
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.arrays import array_functions, through_torch
from sb3_cameo.policies.dense import DenseBatch, TorchBatch, dense_batch
from sb3_cameo.policies.device import MIN_GPU_WEIGHTS, choose_device
from tests.envs import Cue

VECTOR, IMAGE, FORCES = spaces.Box(-3, 3, (3,)), spaces.Box(0, 255, (1, 36, 36), np.uint8), spaces.Box(-2, 4, (2,))


@pytest.mark.parametrize("available", [True, False])
def test_auto_takes_a_gpu_only_for_heavy_policies(available, monkeypatch, tmp_path):
    small, large = MlpPolicy(VECTOR, FORCES, [256, 256]), MlpPolicy(VECTOR, FORCES, [1024, 1024])
    convolutional, gpu = CnnPolicy(IMAGE, FORCES), "cuda" if available else "cpu"
    monkeypatch.setattr(th.cuda, "is_available", lambda: available)
    chosen = [choose_device(policy, "auto").type for policy in (small, large, convolutional)]
    assert chosen == ["cpu", gpu, gpu]
    assert (choose_device(small, "cuda").type, choose_device(large, th.device("cpu")).type) == (gpu, "cpu")
    small.save(tmp_path / "policy")
    assert MlpPolicy.load(tmp_path / "policy").device.type == "cpu"


@pytest.mark.parametrize("last_layer_only", [False, True])
def test_the_torch_batch_acts_as_the_numpy_one(last_layer_only):
    actor = Actor(MlpPolicy(VECTOR, FORCES, [6, 5], nn.PReLU, output_limit=1.0), last_layer_only)
    rng = np.random.default_rng(0)
    weights, inputs = rng.normal(size=(4, actor.n_weights)), rng.normal(size=(4, 3)).astype(np.float32)
    batches = TorchBatch(actor, 4), DenseBatch(actor, 4)
    for batch in batches:
        batch.set(0, weights[0])
        batch.set(np.array([3, 1]), weights[2:])
    assert batches[0].outputs(inputs) == pytest.approx(batches[1].outputs(inputs), abs=1e-4)


def test_only_a_large_batch_leaves_the_cpu_and_all_its_tensors_follow():
    actor = Actor(MlpPolicy(VECTOR, FORCES, [64, 64], nn.PReLU).to("meta"))
    width = MIN_GPU_WEIGHTS // actor.n_weights + 1
    assert isinstance(dense_batch(actor, width - 1), DenseBatch)
    batch = dense_batch(actor, width)
    batch.set([0, 1], np.ones((2, actor.n_weights)))
    outputs = batch.forward(th.zeros((width, 3), device="meta"))
    assert outputs.is_meta and outputs.shape == (width, 2)


def test_shared_layers_cross_to_their_device_once():
    network = MlpPolicy(VECTOR, FORCES, [6, 5]).action_net
    inputs = expected = np.random.default_rng(0).normal(size=(4, 7, 3)).astype(np.float32)
    for function in array_functions(list(network)):
        expected = function(expected)
    assert through_torch(network)(inputs) == pytest.approx(expected, abs=1e-5)
    assert len(array_functions(list(network.to("meta")))) == 1


def test_a_small_model_stays_on_the_cpu_beside_a_gpu_and_a_request_is_not_saved(monkeypatch, tmp_path):
    CAMEO("MlpPolicy", Cue(), device="cuda").save(tmp_path / "model")
    trained, requests = PPO("MlpPolicy", Cue(), device="cpu"), []
    monkeypatch.setattr(th.cuda, "is_available", lambda: True)
    monkeypatch.setattr(th, "load", partial(lambda load, file, **kwargs: load(file, "cpu"), th.load))
    monkeypatch.setattr(MlpPolicy, "to", lambda policy, device: requests.append(device.type))
    models = [CAMEO("MlpPolicy", Cue()), CAMEO.from_model(trained, Cue()), CAMEO.load(tmp_path / "model")]
    models += [CAMEO("MlpPolicy", Cue(), device="cuda"), CAMEO.load(tmp_path / "model", device="cuda")]
    assert requests == [model.device.type for model in models] == ["cpu"] * 3 + ["cuda"] * 2
