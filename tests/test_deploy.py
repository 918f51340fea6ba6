import subprocess
import sys

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_cameo import CnnPolicy, MlpPolicy, MultiInputPolicy
from tests.envs import CUES, choices, solve
from tests.test_policies import BOX, CUSTOM

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
VECTOR = spaces.Box(-3, 3, (2,))


def run_onnx(path, feed):
    (actions,) = pytest.importorskip("onnxruntime").InferenceSession(path).run(None, feed)
    return actions


def test_a_sampled_policy_acts_alone_in_a_new_process(tmp_path):
    (policy,) = solve().sample_policies(1)
    policy.save(tmp_path / "policy.pt")
    code = "from sb3_cameo import MlpPolicy; policy = MlpPolicy.load('policy.pt')\n"
    code += f"print(tuple(policy.predict({CUES.tolist()})[0].tolist()))"
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == str(choices(policy))


def test_a_sampled_policy_exports_as_the_docs_say(tmp_path):
    (policy,) = solve().sample_policies(1)
    example, _ = policy.obs_to_tensor(CUES)
    th.onnx.export(policy, (example,), tmp_path / "policy.onnx", input_names=["obs"], dynamic_shapes=({0: "batch"},))
    observations = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    actions = run_onnx(tmp_path / "policy.onnx", {"obs": observations})
    assert np.array_equal(actions, policy.predict(observations)[0])


@pytest.mark.parametrize(
    ("policy_class", "observation_space", "action_space", "kwargs"),
    [
        (MlpPolicy, VECTOR, BOX, CUSTOM),
        (MlpPolicy, VECTOR, BOX, {"squash_output": False}),
        (MlpPolicy, spaces.Discrete(5, start=2), spaces.Box(np.float32([0, -5]), np.float32([np.inf, 9])), {}),
        (MlpPolicy, spaces.MultiDiscrete([3, 4]), spaces.MultiDiscrete([3, 2], start=[1, -1]), {}),
        (CnnPolicy, spaces.Box(0, 255, (1, 36, 36), np.uint8), BOX, {}),
        (MultiInputPolicy, spaces.Dict(a=VECTOR, b=spaces.Discrete(3)), spaces.MultiBinary(3), {}),
    ],
)
def test_onnx_acts_like_predict(policy_class, observation_space, action_space, kwargs, tmp_path):
    th.manual_seed(0)
    observation_space.seed(0)
    policy = policy_class(observation_space, action_space, **kwargs)
    samples = [observation_space.sample() for _ in range(16)]
    if isinstance(observation_space, spaces.Dict):
        feed = batch = {key: np.stack([sample[key] for sample in samples]) for key in observation_space}
    else:
        feed = {"obs": (batch := np.stack(samples))}
    example, _ = policy.obs_to_tensor(batch)
    th.onnx.export(policy, (), tmp_path / "policy.onnx", kwargs={"obs": example}, input_names=list(feed))
    actions = run_onnx(tmp_path / "policy.onnx", feed)
    np.testing.assert_allclose(actions, policy.predict(batch)[0], atol=1e-5)
