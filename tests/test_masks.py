"""No forbidden action is taken, wherever the masks come from and whoever runs the policy."""

import copy
import re
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack
from torch import nn

from sb3_cameo import CAMEO, MlpPolicy, MultiInputPolicy
from sb3_cameo.analysis import plots, profile, rank
from sb3_cameo.analysis.lineup import Lineup
from sb3_cameo.policies import UnmaskedWarning
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.batch import Player
from sb3_cameo.policies.masks import apply_masks
from sb3_cameo.rollouts import Ending, Job
from sb3_cameo.rollouts.engine import runner_for
from sb3_cameo.rollouts.envs import as_vec_env
from sb3_cameo.rollouts.horizon import Horizon
from tests.envs import set_size
from tests.lines import Line, fill
from tests.test_measures import SETUPS
from tests.test_saving import load, to_bytes

pytestmark = pytest.mark.filterwarnings("error::sb3_cameo.policies.UnmaskedWarning")
SPACES = [spaces.Discrete(4, start=-1), spaces.MultiDiscrete([2, 3], start=[1, 0]), spaces.MultiBinary(3)]
each_space = pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
HALFWAY, ONLY = np.full((3, 1), 0.5, np.float32), np.eye(3, dtype=bool)


class Fenced(Line):
    """Moves that would leave [0, 1] are masked, and refused."""

    def action_masks(self):
        return np.array([self.x > 0, True, self.x < 1])

    def step(self, action):
        assert self.action_masks()[int(action)], "a forbidden action"
        return super().step(action)


class Shuffled(gym.Env):
    """Each state has a random mask, which is also the observation and is in ``info`` in Gymnasium's form."""

    def __init__(self, space=SPACES[0]):
        self.action_space = space
        if isinstance(space, spaces.MultiBinary):
            self.sizes, self.start = [2] * space.n, 0
        else:
            self.sizes, self.start = np.ravel(getattr(space, "n", None) or space.nvec).tolist(), space.start
        self.observation_space = spaces.Box(0, 1, (sum(self.sizes),))

    def valid(self):
        assert not self.over, "a finished episode has no mask"
        return np.concatenate(self.parts)

    def deal(self):
        rng = self.np_random
        self.parts = [((rng.random(n) < 0.3) | (np.arange(n) == rng.integers(n))) & (not self.over) for n in self.sizes]
        mask = tuple(part.astype(np.int8) for part in self.parts)
        if isinstance(self.action_space, spaces.MultiBinary):
            mask = np.int8([2 if part.all() else part.argmax() for part in self.parts])
        elif isinstance(self.action_space, spaces.Discrete):
            (mask,) = mask
        return np.concatenate(self.parts, dtype=np.float32), {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.over = False
        return self.deal()

    def step(self, action):
        chosen = zip(self.parts, np.ravel(action - self.start), strict=True)
        assert all(part[index] for part, index in chosen), "a forbidden action"
        self.over = self.np_random.random() < 0.15
        observation, info = self.deal()
        return observation, float(np.sum(action)), self.over, False, info


def masked(space=SPACES[0]):
    return ActionMasker(Shuffled(space), lambda env: env.valid())


class Native(VectorEnv):
    """It has no separate envs to ask, and cannot reset one alone."""

    def __init__(self, make):
        self.inner, self.num_envs = SyncVectorEnv([make] * 3), 3
        self.single_observation_space = self.inner.single_observation_space
        self.single_action_space = self.inner.single_action_space
        self.reset, self.step = self.inner.reset, self.inner.step

    def action_masks(self):
        return np.array([np.concatenate(env.unwrapped.parts) for env in self.inner.envs])


RUNNERS = {name: setup for name, setup in SETUPS.items() if name != "own VecEnv"} | {
    "frame stack": lambda make: VecFrameStack(DummyVecEnv([make] * 2), 2),
    "native": Native,
}


def check_runner(env, source):
    """Noisy and plain policies, in episodes that end by themselves, at the cap, or by being abandoned."""
    env, rng = as_vec_env(env), np.random.default_rng(0)
    actor = Actor(MlpPolicy(env.observation_space, env.action_space))
    actor.policy.mask_source, noise = source, np.full(actor.layers[-1].shape[1], 1e9, np.float32)
    env.seed(0)
    runner = runner_for(env, env.reset(), actor, Horizon(9))
    weights = rng.normal(size=(40, actor.n_weights)).astype(np.float32)
    jobs = [
        Job(i, Player(actor, w, noise if i % 2 else None), -np.inf if i % 3 else np.inf) for i, w in enumerate(weights)
    ]
    episodes = [episode for batch in runner.run(jobs) for episode in batch]
    env.close()
    assert {Ending.TERMINATED, Ending.CAPPED} <= {episode.ending for episode in episodes}
    for episode in episodes:
        seen = episode.observations[:-1, -episode.masks.shape[1] :].astype(bool)
        np.testing.assert_array_equal(episode.masks, seen, strict=True)


@each_space
@pytest.mark.parametrize("source", ["method", "info"])
@pytest.mark.parametrize("setup", RUNNERS)
def test_every_runner_obeys_and_records_the_masks(setup, source, space):
    check_runner(RUNNERS[setup](partial(masked if source == "method" else Shuffled, space)), source)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("source", ["method", "info"])
@pytest.mark.parametrize("kind", [partial(SubprocVecEnv, start_method="fork"), partial(AsyncVectorEnv, context="fork")])
def test_envs_in_subprocesses_give_their_masks(kind, source):
    check_runner(kind([masked] * 2), source)


@pytest.fixture(scope="module")
def model():
    return fill(Fenced())


def test_learning_generating_and_analysis_take_no_forbidden_action(model):
    (generating := copy.deepcopy(model)).generate_policies(1)
    assert generating.num_timesteps > model.num_timesteps
    policies = model.sample_policies()
    recorded = [record.mean_return for record in model.records()]
    assert [record.mean_return for record in profile(policies, Fenced(), 1)] == recorded
    assert len(rank([model, *policies], DummyVecEnv([Fenced] * 2)).order) == len(recorded) + 1
    assert plots.plot_trajectories(policies, Fenced()).lines


@pytest.mark.parametrize(("make", "setting"), [(masked, "auto"), (Shuffled, "info")])
def test_workers_obey_the_masks_and_a_saved_model_remembers_where_they_are(inline, make, setting):
    trained = CAMEO("MlpPolicy", make, n_workers=2, action_masks=setting, rehearsal=0, seed=0).learn(700)
    loaded = load(to_bytes(trained), make, n_workers=0).learn(100)
    assert inline.n_started == 2 and loaded.action_masks == setting
    assert profile(loaded.sample_policies(1, verified=False), make(), 5)[0].n_episodes == 5


def test_predict_takes_action_masks(model):
    for actor in (model, model.sample_policies()[0]):
        assert actor.predict(HALFWAY, action_masks=ONLY)[0].tolist() == [0, 1, 2]
        assert actor.predict(HALFWAY[0], action_masks=[1, 0, 0])[0].tolist() == 0


@each_space
def test_numpy_torch_and_the_batched_pass_choose_the_best_valid_action(space):
    env, policy = Shuffled(space), MlpPolicy(Shuffled(space).observation_space, space)
    observations, infos = zip(*(env.reset(seed=seed) for seed in range(20)), strict=True)
    observations, actor = np.array(observations), Actor(policy)
    masks, outputs = observations.astype(bool), actor.outputs(actor.read()[None], observations[None])[0]
    logits = np.stack([0 * outputs, outputs], -1).reshape(20, -1) if isinstance(space, spaces.MultiBinary) else outputs
    parts = np.split(np.where(masks, logits, -np.inf), np.cumsum(env.sizes)[:-1], 1)
    expected = (np.stack([part.argmax(1) for part in parts], 1) + env.start).reshape(20, *space.shape)
    assert np.array_equal(actor.decode(apply_masks(outputs, masks)), expected)
    policy.mask_source = "info"
    for _ in ("NumPy", "torch"):
        assert np.array_equal(policy.predict(observations, action_masks=masks)[0], expected)
        assert np.array_equal(policy.predict(observations[0], action_masks=infos[0]["action_mask"])[0], expected[0])
        policy.action_net.append(nn.Identity())


def test_dict_observations_take_masks():
    policy = MultiInputPolicy(spaces.Dict(x=spaces.Box(0, 1, (1,))), spaces.Discrete(3))
    assert policy.predict({"x": HALFWAY}, action_masks=ONLY)[0].tolist() == [0, 1, 2]


def test_a_policy_verified_under_masks_warns_without_one(model, tmp_path):
    (policy,) = model.sample_policies(1)
    policy.save(tmp_path / "policy.pt")
    copies = [MlpPolicy.load(tmp_path / "policy.pt"), model.fold_normalization(policy), load(to_bytes(model))]
    for actor in (model, policy, *copies, *model.generate_policies(1, verify=False)):
        with pytest.warns(UnmaskedWarning) as caught:
            actor.predict(HALFWAY)
        assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UnmaskedWarning):
        policy(th.tensor(HALFWAY))


def test_masks_that_go_must_be_given_up_and_the_set_is_then_verified_anew(model):
    with pytest.raises(ValueError, match="no action_masks"):
        load(to_bytes(model), Line()).learn(10)
    with pytest.raises(ValueError, match="no action_masks"):
        profile(model, Line())
    unmasked = load(to_bytes(model), Line(), action_masks=False).learn(1)
    assert set_size(unmasked) == 0 and unmasked.policy.mask_source is None


def test_masks_that_come_are_obeyed_at_once():
    (later := fill(Line(), n=1)).set_env(Fenced())
    assert set_size(later.learn(1)) == 0
    assert later.learn(300).sample_policies(1, verified=False)[0].mask_source == "method"


def test_masks_can_be_switched_off():
    with pytest.raises(AssertionError, match="a forbidden action"):
        CAMEO("MlpPolicy", Fenced(), action_masks=False, seed=0).learn(300)


def test_the_maskable_eval_callback_works():
    callback = MaskableEvalCallback(masked(), eval_freq=100, n_eval_episodes=3, warn=False, verbose=0)
    CAMEO("MlpPolicy", masked(), rehearsal=0, seed=0).learn(200, callback)
    assert np.isfinite(callback.best_mean_reward)


@pytest.mark.parametrize("space", [spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)])
def test_from_model_acts_as_maskable_ppo_does(space):
    trained = MaskablePPO("MlpPolicy", env := masked(space), seed=0, device="cpu")
    observations = np.array([env.reset(seed=seed)[0] for seed in range(30)])
    model = CAMEO.from_model(trained, env, rehearsal=0, seed=0)
    found, expected = (
        each.predict(observations, deterministic=True, action_masks=observations > 0)[0] for each in (model, trained)
    )
    assert np.array_equal(found, expected) and model.learn(150).num_timesteps == 150


def test_profile_masks_other_policies_or_names_one_that_it_cannot():
    class Stubborn:
        def predict(self, observations, deterministic):
            return np.zeros(len(observations), int), None

    make = partial(masked, spaces.Discrete(4))
    others = [kind("MlpPolicy", make(), device="cpu") for kind in (PPO, MaskablePPO)]
    assert [record.n_episodes for record in profile(others, DummyVecEnv([make] * 3), 4)] == [4, 4]
    with pytest.raises(ValueError, match="Stubborn chose an action that the env's mask forbids"):
        profile(Stubborn(), Fenced(), 1)
    env = as_vec_env(make())
    sources = [Lineup([(others[0], None)], env, setting).mask_source for setting in ("auto", "info", False)]
    assert sources == ["method", "info", None]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_onnx_export_as_the_docs_say(tmp_path, monkeypatch):
    runtime, env = pytest.importorskip("onnxruntime"), Shuffled(SPACES[2])
    policy = MlpPolicy(env.observation_space, env.action_space)
    policy.mask_source, batch = "method", np.array([env.reset(seed=seed)[0] for seed in range(20)])
    page = (Path(__file__).parent.parent / "docs" / "masks.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {"torch": th, "policy": policy, "observations": batch[:2], "masks": batch[:2] > 0}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names)
    (actions,) = runtime.InferenceSession("policy.onnx").run(None, {"obs": batch, "action_masks": batch > 0})
    assert np.array_equal(actions, policy.predict(batch, action_masks=batch > 0)[0])


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (SPACES[0], [0, 0, 0, 0], "no valid action"),
        (SPACES[1], [1, 1, 0, 0, 0], "no valid action for part 1"),
        (SPACES[2], [1, 1, 1, 0, 0, 0], "no valid action for part 2"),
        (SPACES[0], [1, 1], "wrong shape.* needs 4 values"),
        (SPACES[2], np.int8([1, 1, 1]), "wrong shape.* whether it may be 0"),
        (SPACES[0], "all", "must be an array of booleans"),
    ],
)
def test_a_bad_mask_is_named(space, mask, message):
    def make():
        return ActionMasker(Shuffled(space), lambda _: mask)

    for env in (make(), DummyVecEnv([make] * 2)):
        with pytest.raises(ValueError, match=message):
            (model := CAMEO("MlpPolicy", env)).learn(10)
    with pytest.raises(ValueError, match=message):
        model.predict(model.observation_space.sample(), action_masks=mask)


def test_one_mask_for_several_observations_is_refused(model):
    with pytest.raises(ValueError, match="2 observations need 2 action masks"):
        model.predict(HALFWAY[:2], action_masks=ONLY[0])


@pytest.mark.parametrize(
    ("policy", "make", "setting", "message"),
    [
        ("MlpPolicy", Line, True, "action_masks must be"),
        ("MlpPolicy", Line, "info", "which the env did not give"),
        ("MlpPolicy", lambda: SyncVectorEnv([Line] * 2), "info", "which the env did not give"),
        ("MlpPolicy", type("Listed", (Line,), {"action_masks": ONLY[0]}), "auto", "must be a method"),
        ("MlpPolicy", lambda: ActionMasker(gym.make("Pendulum-v1"), len), "auto", "need Discrete"),
        (ActorCriticPolicy, Fenced, "auto", "ActorCriticPolicy.predict takes no action masks"),
    ],
)
def test_a_setup_that_cannot_be_masked_is_named(policy, make, setting, message):
    with pytest.raises(ValueError, match=message):
        CAMEO(policy, make(), action_masks=setting).learn(10)
