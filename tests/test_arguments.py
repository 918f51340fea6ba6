import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from sb3_cameo import CAMEO, Curiosity
from tests.envs import LENGTH, Cue, choices, set_size, solve, solves_cue, weights


class Counting(Curiosity):
    """A user's module: actions that were seldom taken are novel."""

    def setup(self, features, rng):
        super().setup(features, rng)
        self.counts = np.ones(features.n_actions)

    def update(self, transitions):
        np.add.at(self.counts, transitions.actions, 1)

    def error(self, transitions):
        return 1 / self.counts[transitions.actions]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("target_return", np.nan),
        ("target_return", "high"),
        ("tolerance", -0.1),
        ("tolerance", 2),
        ("n_policies", 0),
        ("emitters", []),
        ("emitters", ["gradient"]),
        ("n_chains", 0),
        ("n_chains", 2.5),
        ("n_chains", True),
        ("temperature", 0),
        ("temperature", "hot"),
        ("curiosity", "boredom"),
        ("curiosity", Counting),
        ("max_episode_steps", 0),
        ("utility", "cvar"),
        ("cost", 3),
        ("behaviour", "position"),
        ("prior", "flat"),
        ("moves", []),
        ("bootstrap", True),
        ("stats_window_size", 0),
        ("seed", -1),
        ("policy_kwargs", "dict(net_arch=[8])"),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        CAMEO("MlpPolicy", Cue(), **{name: value})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CAMEO("MLPPolicy", Cue()), "MLPPolicy unknown"),
        (lambda: CAMEO(Cue(), "MlpPolicy"), "unknown"),
        (lambda: CAMEO("MlpPolicy", None), "needs an env"),
        (lambda: CAMEO("MlpPolicy", lambda: "CartPole-v1"), "factory must return"),
        (lambda: CAMEO("MlpPolicy", Cue(), learning_rate=0.1), "learning_rate"),
        (lambda: CAMEO("MlpPolicy", Cue(), policy_kwargs={"netarch": [8]}), "netarch"),
        (lambda: CAMEO("MlpPolicy", Cue(), policy_kwargs={"net_arch": 8}), "net_arch"),
        (lambda: CAMEO("MlpPolicy", Cue(), policy_kwargs={"activation_fn": th.nn.ReLU()}), "activation_fn"),
        (lambda: CAMEO("MlpPolicy", Cue()).learn(-1), "total_timesteps"),
        (lambda: CAMEO("MlpPolicy", Cue()).learn(10, log_interval=0), "log_interval"),
        (lambda: CAMEO("MlpPolicy", Cue()).sample_policies(0), "n must be"),
        (lambda: CAMEO("MlpPolicy", Cue()).sample_policies(select="bravest"), "select"),
        (lambda: CAMEO("MlpPolicy", Cue(), behaviour=lambda _: np.nan).learn(1000), "behaviour must return"),
        (lambda: CAMEO("MlpPolicy", Cue(), cost=lambda _: np.nan).learn(100), "cost signal"),
    ],
)
def test_a_bad_call_names_its_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_numpy_numbers_and_whole_floats_are_accepted(tmp_path):
    model = CAMEO("MlpPolicy", Cue(), seed=np.int64(3), n_chains=np.int32(4), target_return=np.float32(9))
    model.learn(5e2).save(tmp_path / "model")
    assert CAMEO.load(tmp_path / "model", Cue()).learn(np.int64(10), reset_num_timesteps=False).num_timesteps == 510


@pytest.mark.parametrize("seed", range(8))
def test_the_set_is_never_padded(seed):
    # There are exactly four behaviours, and the random cues make copies of one look different.
    model = solve(n=2, seed=seed).learn(5000)
    with pytest.warns(UserWarning, match="fewer than the 50 asked for"):
        policies = model.sample_policies(50)
    assert len(set(map(choices, policies))) == len(policies) == set_size(model) <= 4
    assert all(map(solves_cue, policies))
    with pytest.warns(UserWarning, match="0 verified policies"):
        assert CAMEO("MlpPolicy", Cue()).sample_policies() == []


def test_an_unmet_target_gives_the_target_the_best_return_and_advice():
    model = CAMEO("MlpPolicy", Cue(), target_return=LENGTH + 1, seed=0).learn(8000)
    with pytest.raises(ValueError, match=r"target_return=11\..* the best return is [\d.]+, .* Learn for longer"):
        model.sample_policies()


def test_a_users_curiosity_is_trained_used_and_saved(tmp_path):
    curiosity = Counting()
    model = solve(curiosity=curiosity)
    assert curiosity.counts.sum() > 100
    model.save(tmp_path / "model")
    loaded = CAMEO.load(tmp_path / "model", Cue())
    assert np.array_equal(loaded.curiosity.counts, curiosity.counts)
    assert loaded.learn(3000).curiosity.counts.sum() > curiosity.counts.sum()
    curiosity.error = lambda transitions: -np.ones(len(transitions.rewards))
    with pytest.raises(ValueError, match=r"Counting\.error must return"):
        model.learn(3000)


@pytest.mark.parametrize(("n_envs", "curiosity"), [(1, "expected_error"), (3, "forward_model")])
def test_the_same_seed_gives_the_same_policies(n_envs, curiosity):
    def run(seed, disturb):
        def use_global_generators(*_):
            return np.random.random() + float(th.rand(1)) >= 0

        model = solve(make_vec_env(Cue, n_envs), seed=seed, curiosity=curiosity)
        model.learn(1000, use_global_generators if disturb else None)
        return weights(model), [record.n_episodes for record in model.records()]

    assert run(1, disturb=False) == run(1, disturb=True) != run(2, disturb=False)


@pytest.mark.parametrize(
    ("env_id", "settings", "n_envs"),
    [
        ("CartPole-v1", {}, 8),
        ("sb3_cameo/Gridworld-v0", {}, 8),
        ("CartPole-v1", {"n_workers": 2}, 1),
        ("CartPole-v1", {"temperature": 1.0}, 1),
        ("Own-v0", {}, 1),
    ],
)
def test_an_id_gets_several_envs_only_where_they_are_safe_and_of_use(env_id, settings, n_envs, monkeypatch):
    monkeypatch.setitem(gym.registry, "Own-v0", gym.envs.registration.EnvSpec("Own-v0", Cue))
    model = CAMEO("MlpPolicy", env_id, **settings)
    assert model.n_envs == n_envs and model.env.render_mode is None
