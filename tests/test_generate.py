import numpy as np
import pytest

from sb3_cameo import CAMEO
from tests.envs import Cue, Flipped, learn_until, solve, solves_cue, weights


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("generate") / "model.zip"
    learn_until(solve(n=3), lambda model: np.ptp(model.generate_policies(1, False).success_interval) < 0.5).save(path)
    return path


def test_unverified_policies_need_no_env_and_come_with_their_success_rate(saved):
    model = CAMEO.load(saved)
    policies = model.generate_policies(50, verify=False)
    vectors = {policy.parameters_to_vector().tobytes() for policy in policies}
    assert len(vectors) == 50
    assert vectors.isdisjoint(weights(model))
    low, high = policies.success_interval
    assert low <= policies.success_rate <= high and low <= np.mean([solves_cue(policy) for policy in policies])
    with pytest.raises(ValueError, match="verify=False"):
        model.generate_policies(1)


def test_a_rate_measured_at_a_lower_level_is_not_reported(saved):
    model = CAMEO.load(saved)
    worst = min(record.mean_return for record in model.records())
    raised = CAMEO.load(saved, target_return=(model.target_return + worst) / 2).generate_policies(1, verify=False)
    assert np.isnan(raised.success_rate) and raised.success_interval == (0, 1)


def test_a_saved_generator_gives_the_same_draws_and_rate(saved, tmp_path):
    model = CAMEO.load(saved, Cue()).learn(3000)
    model.save(tmp_path / "again.zip")
    first, second = (each.generate_policies(20, verify=False) for each in (model, CAMEO.load(tmp_path / "again.zip")))
    assert [each.record.id for each in first] == [each.record.id for each in second]
    assert first.success_interval == second.success_interval


def test_verified_policies_all_solve_and_their_steps_are_counted(saved):
    model = CAMEO.load(saved, env := Cue())
    model._search.generator.fit.spread = 30.0  # so that many draws fail
    assert not all(map(solves_cue, model.generate_policies(30, verify=False)))
    before, members = model.num_timesteps, weights(model)
    policies = model.generate_policies(5)
    assert len(policies) == 5
    assert all(map(solves_cue, policies))
    assert model.num_timesteps - before == env.n_steps > 0
    assert weights(model) == members


def test_it_gives_up_and_does_not_pad_when_nothing_passes(saved):
    with pytest.warns(UserWarning, match="Only 0 generated"):
        assert CAMEO.load(saved, Flipped()).generate_policies(2) == []


def test_bad_requests_are_refused(saved):
    with pytest.raises(ValueError, match="call learn"):
        CAMEO("MlpPolicy", Cue()).generate_policies(1)
    with pytest.raises(ValueError, match="At most 10,000"):
        CAMEO.load(saved).generate_policies(10**6, verify=False)
