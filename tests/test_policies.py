import io
import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.ars.policies import ARSLinearPolicy, ARSPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn

from sb3_cameo import CAMEO, LinearPolicy, MlpPolicy
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.basis import Basis
from tests.envs import CUES, LENGTH, Cue, Match, choices, learn_until, set_size, solve, solves_cue, weights

BOX = spaces.Box(np.float32([-1, 2]), np.float32([3, 2.5]))


class NoisyExtractor(BaseFeaturesExtractor):
    """Acts differently in training mode."""

    def __init__(self, observation_space, features_dim=6):
        super().__init__(observation_space, features_dim)
        self.net = nn.Sequential(nn.Linear(2, features_dim), nn.BatchNorm1d(features_dim), nn.Dropout(0.8))

    def forward(self, observations):
        return self.net(observations)


CUSTOM = {
    "net_arch": (5, 4),
    "activation_fn": nn.ELU,
    "features_extractor_class": NoisyExtractor,
    "features_extractor_kwargs": {"features_dim": 7},
}


@pytest.mark.parametrize(
    ("policy", "kwargs"),
    [
        ("LinearPolicy", None),
        ("MlpPolicy", CUSTOM),
        (ActorCriticPolicy, {"net_arch": {"pi": [8], "vf": [32]}}),
        (ARSPolicy, {"net_arch": [8]}),
        (ARSLinearPolicy, None),
    ],
)
def test_each_policy_class_learns_and_reloads(policy, kwargs, tmp_path):
    model = solve(policy=policy, policy_kwargs=kwargs)
    model.save(tmp_path / "model")
    loaded = CAMEO.load(tmp_path / "model")
    assert weights(loaded) == weights(model)
    for sampled in loaded.sample_policies():
        assert type(sampled) is type(model.policy)
        assert evaluate_policy(sampled, Monitor(Cue()), 3)[0] == LENGTH


@pytest.mark.parametrize("action_space", [spaces.Discrete(3), BOX])
@pytest.mark.parametrize(
    ("policy", "kwargs"),
    [
        ("MlpPolicy", CUSTOM),
        ("MlpPolicy", {"squash_output": False, "activation_fn": nn.ReLU}),
        (ActorCriticPolicy, {"share_features_extractor": False, "features_extractor_class": NoisyExtractor}),
        (ARSPolicy, None),
        (ARSLinearPolicy, None),
    ],
)
def test_the_batched_pass_equals_predict(policy, kwargs, action_space):
    assert_batched_pass_equals_predict(CAMEO(policy, Match(action_space=action_space), policy_kwargs=kwargs).policy)


def test_the_batched_pass_equals_predict_with_gsde():
    kwargs = {"use_sde": True, "squash_output": True}
    assert_batched_pass_equals_predict(CAMEO(ActorCriticPolicy, Match(action_space=BOX), policy_kwargs=kwargs).policy)


def assert_batched_pass_equals_predict(policy):
    actor, rng = Actor(policy), np.random.default_rng(0)
    candidates = Basis.unit(actor).to_weights(rng.normal(size=(12, actor.n_weights)))
    observations = rng.normal(size=(12, 2)).astype(np.float32)
    batched = actor.decode(actor.outputs(candidates, actor.encode(observations)[:, None])[:, 0])
    for candidate, observation, action in zip(candidates, observations, batched, strict=True):
        expected, _ = BasePolicy.predict(actor.export(candidate), observation, deterministic=True)
        assert action == pytest.approx(expected, abs=1e-4)


def test_a_critic_is_not_sampled():
    policy = CAMEO(ActorCriticPolicy, Cue(), policy_kwargs={"net_arch": [8]}).policy
    assert Actor(policy).n_weights == (2 + 1) * 8 + (8 + 1) * 4


def test_policy_kwargs_written_for_ppo_work():
    kwargs = {"ortho_init": False, "log_std_init": -2, "optimizer_class": th.optim.RMSprop}
    kwargs |= {"share_features_extractor": False, "net_arch": [{"pi": [7], "vf": [64]}], "activation_fn": nn.ReLU}
    with pytest.warns(UserWarning, match="no use for .*log_std_init"):
        model = CAMEO("MlpPolicy", Cue(), policy_kwargs=kwargs)
    assert [type(module) for module in model.policy.action_net] == [nn.Linear, nn.ReLU, nn.Linear]
    assert model.policy.action_net[0].out_features == 7
    assert "ortho_init" in kwargs


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        (DQNPolicy, Cue(), "Unsupported policy class DQNPolicy"),
        (RecurrentActorCriticPolicy, Cue(), "Recurrent"),
        (ActorCriticPolicy, Match(action_space=spaces.Discrete(2, start=1)), "nonzero start"),
        (ARSPolicy, Match(action_space=spaces.Box(0, np.inf, (1,))), "squash_output=False"),
        ("MultiInputPolicy", Cue(), "needs a Dict"),
    ],
)
def test_policies_that_cannot_work_are_refused(policy, env, message):
    with pytest.raises(ValueError, match=message):
        CAMEO(policy, env)


@pytest.mark.parametrize(("policy_class", "kwargs"), [(LinearPolicy, {}), (MlpPolicy, CUSTOM)])
def test_a_policy_saves_every_constructor_argument(policy_class, kwargs, tmp_path):
    policy = policy_class(Cue().observation_space, BOX, squash_output=False, normalize_images=False, **kwargs)
    policy.save(tmp_path / "policy")
    observations = th.randn(20, 2)
    for restored in (policy_class.load(tmp_path / "policy"), pickle.loads(pickle.dumps(policy))):
        assert restored._get_constructor_parameters() == policy._get_constructor_parameters()
        assert th.equal(restored(observations), policy(observations))


def test_sampled_policies_are_small_independent_copies():
    model = solve(n=2)
    before, (first, second) = weights(model), model.sample_policies(2)
    sizes = []
    for policy in (first, MlpPolicy(model.observation_space, model.action_space)):
        policy.save(file := io.BytesIO())
        sizes.append(file.tell())
    assert sizes[0] < 1.2 * sizes[1] + 1000  # for its record
    for parameter in first.parameters():
        parameter.data.zero_()
    assert weights(model) == before and solves_cue(second) and solves_cue(model)


def test_copies_share_no_tensor_or_hook_and_keep_their_inner_links():
    class Local(NoisyExtractor):
        def __init__(self, observation_space):
            super().__init__(observation_space)
            self.function, self.notes = lambda x: x, [np.zeros(1)]
            nn.utils.parametrizations.weight_norm(self.net[0])

    policy = ActorCriticPolicy(Cue().observation_space, BOX, lambda _: 0, [4], features_extractor_class=Local)
    policy(th.zeros(2, 2))  # leaves tensors of a graph in its distribution
    actor = Actor(policy)
    before, vectors = actor.read(), np.float32([[1], [2]]) * np.ones(actor.n_weights, np.float32)
    first, second = actor.export_all(vectors)
    assert np.array_equal([Actor(each).read() for each in (policy, first, second)], [before, *vectors])
    addresses = [{tensor.data_ptr() for tensor in each.state_dict().values()} for each in (policy, first, second)]
    assert len(set.union(*addresses)) == 3 * len(addresses[0])
    first.register_forward_hook(print)
    first.features_extractor.notes[0][0] = 1
    assert not second._forward_hooks and not second.features_extractor.notes[0].any()
    assert first.pi_features_extractor is first.features_extractor
    assert set(first.optimizer.param_groups[0]["params"]) == set(first.parameters())


def test_training_mode_does_not_leak_into_learning():
    model = CAMEO("MlpPolicy", Cue(), target_return=LENGTH - 0.5, policy_kwargs=CUSTOM, seed=0)
    model.policy.set_training_mode(True)
    assert solves_cue(learn_until(model, set_size))
    assert not model.policy.features_extractor.net[1].running_mean.any()


def test_set_parameters_is_used_at_once_and_then_verified():
    source, model = solve(), CAMEO("MlpPolicy", Cue(), target_return=LENGTH - 0.5, n_chains=1, seed=1)
    model.set_parameters(source.get_parameters())
    assert choices(model) == choices(source)
    learn_until(
        model, lambda model: set_size(model) and source.policy.parameters_to_vector().tobytes() in weights(model)
    )


def test_learning_replaces_poor_parameters_with_the_best_verified_ones(tmp_path):
    model = solve()
    model.set_parameters({"policy": {name: 0 * value for name, value in model.get_parameters()["policy"].items()}})
    model.save(tmp_path / "model")
    assert choices(model) == choices(CAMEO.load(tmp_path / "model")) == (0, 0)
    assert solves_cue(model.learn(100))


def test_a_new_extractor_leaves_the_set_alone_and_bad_parameters_change_nothing():
    model = solve(policy_kwargs=CUSTOM)
    before = weights(model)
    other = CAMEO("MlpPolicy", Cue(), policy_kwargs=CUSTOM, seed=5).get_parameters()["policy"]
    for bias, error in [(th.zeros(9), RuntimeError), (th.full((5,), th.nan), ValueError)]:
        with pytest.raises(error, match=r"size mismatch|NaN"):
            model.set_parameters({"policy": other | {"action_net.0.bias": bias}})
        assert weights(model) == before
    model.set_parameters({"policy": other})
    assert weights(model) == before and all(map(solves_cue, model.sample_policies()))
    assert all(map(solves_cue, model.learn(500).sample_policies()))


def test_predict_takes_single_observations_and_batches():
    model = solve()
    assert model.predict(CUES[0])[0].shape == () and model.predict(CUES)[0].shape == (2,)
    assert model.predict(CUES, deterministic=False)[0].tolist() == list(choices(model.sample_policies(1, "best")[0]))
