import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import ARS, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_cameo import MlpPolicy
from sb3_cameo.analysis import profile, rank, record_episodes

BOX, ACTIONS = spaces.Box(-2, 2, (3,)), spaces.Box(-1, 3, (2,))
IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)


class Film(gym.Env):
    """Shows the same observations in every episode, and pays according to the action."""

    def __init__(self, observation_space=BOX, action_space=ACTIONS):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)
        self.frames = [observation_space.sample() for _ in range(7)]

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.frames[0], {}

    def step(self, action):
        self.time += 1
        return self.frames[self.time], self.time * float(np.sum(action)), self.time == 6, False, {"wear": 0.5}


class Arms(gym.Env):
    """A bandit that counts its steps."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(40)

    def __init__(self, noise=0.0):
        self.noise, self.steps = noise, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, action * (1 + self.noise * self.np_random.normal()), True, False, {"wear": action}


class Always:
    def __init__(self, action):
        self.action = action

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return np.full(len(observation), self.action), None


def by_hand(policy, env, normalize=lambda observation: observation):
    (observation, _), total, state, over = env.reset(), 0, None, False
    while not over:
        action, state = policy.predict(normalize(observation), state, np.array([state is None]), deterministic=True)
        observation, reward, over, _, _ = env.step(action)
        total += reward
    return total


def assert_returns(records, expected):
    for record, value in zip(records, expected, strict=True):
        assert record.returns == pytest.approx(value, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_a_mix_of_models_acts_as_their_own_predict(n_envs):
    models = [
        *(PPO("MlpPolicy", Film(), seed=seed) for seed in (0, 1)),
        SAC("MlpPolicy", Film(), buffer_size=1, seed=0, policy_kwargs={"net_arch": [8]}),
        RecurrentPPO("MlpLstmPolicy", Film(), seed=0, policy_kwargs={"lstm_hidden_size": 8}),
        ARS("MlpPolicy", Film(), zero_policy=False, seed=0),
        MlpPolicy(BOX, ACTIONS),
    ]
    records = profile(models, DummyVecEnv([Film] * n_envs), 4)
    assert_returns(records, [by_hand(model, Film()) for model in models])
    assert [record.n_episodes for record in records] == [4] * 6


@pytest.mark.parametrize(
    "name, space",
    [
        ("MlpPolicy", spaces.Discrete(9)),
        ("MlpPolicy", spaces.MultiDiscrete([3, 4])),
        ("MlpPolicy", spaces.MultiBinary(4)),
        ("MlpPolicy", spaces.Box(-1, 1, (2, 3), np.float64)),
        ("CnnPolicy", IMAGE),
        ("MultiInputPolicy", spaces.Dict(a=BOX, b=spaces.Discrete(3), c=IMAGE)),
    ],
)
def test_every_kind_of_observation(name, space):
    def make():
        return Film(space, spaces.Discrete(5))

    # With different seeds, convolutional extractors differ too, so those policies cannot share a pass.
    models = [*(PPO(name, make(), n_steps=64, seed=seed) for seed in (0, 1)), DQN(name, make(), buffer_size=1, seed=0)]
    assert_returns(profile(models, DummyVecEnv([make] * 2), 2), [by_hand(model, make()) for model in models])


def test_dense_policies_go_through_the_batched_pass(monkeypatch):
    calls, predict = [], MlpPolicy.predict
    monkeypatch.setattr(MlpPolicy, "predict", lambda *args, **kwargs: calls.append(1) or predict(*args, **kwargs))
    profile([MlpPolicy(BOX, ACTIONS) for _ in range(5)], Film(), 10)
    assert len(calls) == 1  # the check that the two agree


def test_a_gymnasium_vector_env_gives_each_policy_its_own_episodes():
    policies = [MlpPolicy(BOX, ACTIONS) for _ in range(3)]
    records = profile(policies, gym.vector.SyncVectorEnv([Film] * 2), 2)
    assert_returns(records, [by_hand(policy, Film()) for policy in policies])


def test_vec_normalize_is_applied_once_and_left_alone():
    normalizer = VecNormalize(DummyVecEnv([Film]))
    normalizer.obs_rms.mean, normalizer.obs_rms.var = np.full(3, 1.5), np.full(3, 0.1)
    model = PPO("MlpPolicy", normalizer, seed=0)
    normalised, raw = by_hand(model, Film(), normalizer.normalize_obs), by_hand(model, Film())
    assert normalised != pytest.approx(raw, rel=1e-3)
    assert_returns(profile([model, (model.policy, normalizer), model.policy], Film(), 2), [normalised, normalised, raw])
    assert_returns(profile([model, model.policy], normalizer, 2), [normalised] * 2)
    assert normalizer.training and normalizer.obs_rms.mean.tolist() == [1.5] * 3
    with pytest.raises(ValueError, match="twice"):
        profile((model, VecNormalize(DummyVecEnv([Film]))), normalizer)


def test_names_cost_and_behaviour():
    policies = {"low": Always(1), "high": Always(7)}
    records = profile(policies, Arms(), 3, cost="wear", behaviour=lambda episode: 10 * episode.actions[0])
    assert [(r.name, r.mean_cost, r.behaviour.tolist()) for r in records] == [("low", 1, [10]), ("high", 7, [70])]


def test_measures_are_reduced_as_asked_and_a_key_never_seen_is_unknown():
    (summed,) = profile(MlpPolicy(BOX, ACTIONS), Film(), 2, measures=["wear"])
    with pytest.warns(UserWarning, match="tear"):
        (peak,) = profile(MlpPolicy(BOX, ACTIONS), Film(), 2, measures={"wear": "max", "tear": "sum"})
    assert (summed.measures, summed.measure_intervals) == ({"wear": 3}, {"wear": (3, 3)})
    assert peak.measures["wear"] == 0.5 and np.isnan(peak.measures["tear"])


def test_the_default_behaviour_tells_policies_apart():
    left, also_left, right = (r.behaviour for r in profile([*map(Always, (0, 0, 1))], "CartPole-v1", 20, seed=0))
    assert np.linalg.norm(left - right) > 5 * np.linalg.norm(left - also_left)


def test_a_seed_repeats_the_episodes():
    first, again, other = (profile(Always(1), Arms(1), 5, seed=seed)[0].returns.tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_an_endless_episode_is_capped():
    assert profile(Always(0), "CliffWalking-v1", 2, max_episode_steps=30)[0].mean_length == 30
    assert profile(Always(0), "CliffWalking-v1", 1)[0].mean_length == 1000


def test_recorded_episodes_hold_the_envs_own_observations():
    ((episode,),) = record_episodes(PPO("MlpPolicy", Film()), Film())
    assert np.array_equal(episode.observations, Film().frames)


@pytest.mark.parametrize("n", [1, 2, 3, 17, 32])
@pytest.mark.parametrize("share", [None, 2.2, 9])
def test_rank_keeps_to_its_budget_and_reports_it(n, share):
    env, arms = DummyVecEnv([Arms] * 3), np.random.default_rng(n).permutation(n)
    budget = share and int(share * n)
    ranking = rank([Always(arm) for arm in arms], env, budget)
    assert [policy.action for policy in ranking.policies] == arms[ranking.order].tolist() == list(range(n))[::-1]
    assert ranking.n_steps == sum(env.get_attr("steps")) >= ranking.n_episodes
    assert n <= ranking.n_episodes <= (budget or 5 * n)
    assert f"{ranking.n_episodes} episodes" in str(ranking)


def test_rank_spends_its_episodes_on_the_leaders():
    ranking = rank([Always(arm) for arm in range(16)], Arms(0.1), 640, seed=0)
    assert [record.n_episodes for record in ranking.records] == [150] * 2 + [70] * 2 + [30] * 4 + [10] * 8
    assert ranking.best.action == 15


def test_rank_by_risk():
    policies = [Always(arm) for arm in (9, 0, 3)]
    assert rank(policies, Arms(1), 300, seed=0).best.action == 9
    assert rank(policies, Arms(1), 300, "safest", seed=0).best.action == 0
    assert rank(policies, Arms(), select="safest", cost="wear").order == [1, 2, 0]
    assert rank(policies, Arms(), select=lambda record: record.mean_return < 5).order == [2, 1, 0]
    ranking = rank(policies, Arms(), select=lambda record: 1 if record.mean_return < 5 else None)
    assert ranking.order == [2, 1] and [record.mean_return for record in ranking.records] == [3, 0]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: profile([], Arms()), "no policies"),
        (lambda: profile("ppo.zip", Arms()), "predict"),
        (lambda: profile(Always(0), Arms(), 0), "n_episodes"),
        (lambda: profile(Always(0), Arms(), cost=3), "cost"),
        (lambda: profile(Always(0), Arms(), behaviour="speed"), "behaviour"),
        (lambda: profile(Always(0), Arms(), measures="wear"), "measures must be a list"),
        (lambda: profile(Always(0), Arms(), measures={"wear": "median"}), "median"),
        (lambda: profile(Always(0), Arms(), action_names=["left"]), "action_names must be a list of 40"),
        (lambda: profile(Always(1), Arms(np.nan)), "NaN reward"),
        (lambda: profile(MlpPolicy(BOX, ACTIONS), VecFrameStack(make_vec_env(Film), 2)), "observation space"),
        (lambda: profile(MlpPolicy(BOX, spaces.Discrete(2)), Film()), "action space"),
        (lambda: rank([Always(0)] * 8, Arms(), 13), "total_episodes.*at least 14"),
        (lambda: rank(Always(0), Arms(), select=lambda record: None), "excluded all"),
        (lambda: rank(Always(0), Arms(), select="diverse"), "select"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_only_the_plots_need_matplotlib():
    code = "import sys; sys.modules['matplotlib'] = None; import sb3_cameo.analysis; import sb3_cameo.analysis.plots"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "sb3_cameo[plot]" in result.stderr.splitlines()[-1]
