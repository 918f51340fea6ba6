"""Files of every released format give all their policies, and learn on."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from sb3_cameo import CAMEO, saving
from tests.envs import learn_until, set_size, weights
from tests.fixtures.release_0_3 import CASES, summary
from tests.test_saving import load, to_bytes

FIXTURES = Path(__file__).with_name("fixtures")
OLD = FIXTURES / "0.3.0"
each_old_file = pytest.mark.parametrize("name", CASES)


@pytest.mark.parametrize("version", range(1, saving.FORMAT_VERSION + 1))
def test_models_of_every_format_version_open_and_continue(version):
    expected = json.loads((FIXTURES / f"format_{version}.json").read_text())
    model = CAMEO.load(FIXTURES / f"format_{version}.zip")
    found = [
        (policy.predict(np.array(expected["observations"]))[0].tolist(), record.mean_return, record.n_episodes)
        for policy, record in zip(model.sample_policies(), model.records(), strict=True)
    ]
    assert found == [(item["actions"], item["mean"], item["n"]) for item in expected["policies"]]
    assert {record.verified for record in model.records()} == {version >= 3}
    before = weights(model)
    model.set_env(gym.make(expected["env"]))
    assert model.learn(3000, reset_num_timesteps=False).num_timesteps == expected["num_timesteps"] + 3000
    # Further episodes may show that a member is below the target after all.
    assert len(set(before) & set(weights(model))) >= len(before) / 2


@each_old_file
def test_an_old_file_gives_what_it_gave_and_so_does_a_new_save_of_it(name):
    expected, model = json.loads((OLD / f"{name}.json").read_text()), CAMEO.load(OLD / name)
    assert all(expected.values()) or name == "warm_up"
    for each in (model, load(to_bytes(model))):
        for key, found in summary(each).items():
            np.testing.assert_allclose(found, expected[key], rtol=1e-5, atol=1e-6, err_msg=key)
    assert name == "warm_up" or {record.verified for record in model.records()} == {False}


@each_old_file
def test_an_old_file_resumes_and_its_own_policies_get_their_verdicts_first(name):
    def verdicts():
        return [record.verified for record in model.records()] if set_size(model) else []

    model = CAMEO.load(OLD / name, CASES[name][0]())
    old = set(weights(model)) if set_size(model) else set()
    learn_until(model, lambda _: any(verdicts()), chunk=300)
    assert model.sample_policies(1)[0].parameters_to_vector().tobytes() in old or name == "warm_up"
    learn_until(model, lambda _: verdicts() and all(verdicts()), limit=30_000)
    assert weights(load(to_bytes(model))) == weights(model)
