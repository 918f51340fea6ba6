from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from torch import nn

from sb3_cameo import CAMEO, CVaR, MeanReturn, MlpPolicy
from sb3_cameo.archive.behaviour import Behaviours, squared_distances
from sb3_cameo.emitters import AdaptiveChains, Rehearsal
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rehearsal import dynamics, model_search, replay
from sb3_cameo.rehearsal.dynamics import MAX_COLUMNS, Dynamics
from sb3_cameo.rehearsal.imagination import imagine
from sb3_cameo.rehearsal.mirrors import Mirror, likely_mirrors
from sb3_cameo.rehearsal.regressor import Regressor, Units
from sb3_cameo.rehearsal.simulator import Individual, Simulator, farthest, positions_of
from sb3_cameo.rehearsal.strategy import N_OFFSPRING, Aim, Strategy
from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.rollouts.features import Features
from tests.envs import learn_until, mean_return, set_size

LIMIT = 30


class Slide(gym.Env):
    """A point on a line. Each step pays its distance from the centre, and going past 1 ends the episode with a fine."""

    observation_space, action_space = spaces.Box(-2, 2, (2,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = np.array([self.np_random.uniform(-0.1, 0.1), 0], np.float32), 0
        return self.state, {}

    def step(self, action):
        self.state, reward, fell = self.physics(*self.state, action[0])
        self.time += 1
        return self.state, float(reward), bool(fell), self.time == LIMIT, {}

    @staticmethod
    def physics(place, speed, push):
        speed = 0.5 * speed + 0.1 * push
        fell = np.abs(place := place + speed) > 1
        return np.array([place, speed], np.float32), np.where(fell, -5, np.abs(place)), fell


class Exact(Dynamics):
    """Slide's own physics."""

    def move(self, inputs, out):
        out[:] = Slide.physics(*inputs[:3])[0]

    def judge(self, inputs):
        _, rewards, fell = Slide.physics(*inputs[2:5])
        return rewards, fell, np.zeros_like(fell)


def play(actor, weights, start=None, seed=0):
    env = Slide()
    observations, actions, rewards, fell, out_of_time = [env.reset(seed=seed)[0]], [], [], False, False
    if start is not None:
        observations[0] = env.state = start
    while not (fell or out_of_time):
        actions.append(actor.decode(actor.outputs(weights[None], observations[-1][None, None])[0])[0])
        observation, reward, fell, out_of_time, _ = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
    ending = Ending.TERMINATED if fell else Ending.TRUNCATED
    return Episode(0, np.array(observations), np.array(actions), np.array(rewards), sum(rewards), ending, np.nan, 0)


@pytest.fixture(scope="module")
def world():
    actor = Actor(MlpPolicy(Slide.observation_space, Slide.action_space))
    basis = Basis(actor, np.array([0.1, 0]), np.array([0.5, 0.1]), np.zeros(actor.n_weights, np.float32))
    weights = basis.to_weights(np.random.default_rng(0).standard_normal((260, actor.n_weights)))
    return basis, weights, [play(actor, vector, seed=seed) for seed, vector in enumerate(weights)]


def features_of(basis):
    return Features(basis.actor, basis.mean, basis.scale)


def model_of(world, kind=Dynamics):
    model = kind(features_of(world[0]), np.random.default_rng(1))
    model.replay.observe(world[2][:200])
    return model


def test_on_an_exact_model_imagined_episodes_are_the_real_ones(world):
    basis, weights, episodes = world
    model, starts = model_of(world, Exact), np.array([episode.observations[0] for episode in episodes])
    seen = imagine(model, basis.actor, weights, starts, np.full(len(weights), -np.inf))
    assert {episode.ending for episode in episodes} == {Ending.TERMINATED, Ending.TRUNCATED}
    lengths, width = np.array([len(episode.rewards) for episode in episodes]), starts.shape[1]
    real = Behaviours(model.features).of_observations(np.concatenate([e.observations[:-1] for e in episodes]), lengths)
    alike = np.abs(np.hstack([seen.means[:, :width], seen.spreads[:, :width]]) - real).max(1) < 0.01
    alike &= np.abs(seen.returns - [episode.total_reward for episode in episodes]) < 0.01
    # A few policies are chaotic, and rounding differs.
    assert alike.mean() > 0.97
    assert seen.lengths.tolist() == [len(episode.rewards) for episode in episodes]


def test_an_episode_that_is_given_up_counts_as_worse_than_its_floor(world):
    class Costly(Exact):
        def judge(self, inputs):
            never = np.zeros(inputs.shape[1], bool)
            return np.full(len(never), -1.0), never, never

    basis, weights, _ = world
    model = model_of(world, Costly)
    seen = imagine(model, basis.actor, weights[:3], model.replay.draw_starts(4)[:3], np.array([-np.inf, -10, -22]))
    assert seen.lengths.tolist() == [LIMIT, 16, 24] and seen.returns.tolist() == [-LIMIT, -16, -LIMIT]


def test_the_learned_model_forecasts_policies_that_it_has_not_seen(world):
    basis, weights, episodes = world
    model = model_of(world)
    model.train(600)
    starts = np.array([episode.observations[0] for episode in episodes[200:]])
    seen = imagine(model, basis.actor, weights[200:], starts, np.full(len(starts), -np.inf))
    real = np.array([episode.total_reward for episode in episodes[200:]])
    assert real.std() > 5 and np.quantile(np.abs(seen.returns - real), 0.8) < 1


def test_rare_rows_are_learned_and_drawing_them_more_often_adds_no_bias():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (8000, 1)).astype(np.float32)
    inputs[:16] = 2
    # One common row in ten has a target of 1, by chance, so those always have the larger error.
    targets = np.where(inputs > 1, 5, rng.random(inputs.shape) < 0.1).astype(np.float32)
    network = Regressor(rng, [1, 16, 1])
    network.fit(inputs, targets, np.subtract, Units(np.zeros(1), np.ones(1), np.ones(1)), 1000)
    outputs = network(np.array([[*np.linspace(-1, 1, 50), 2], [1] * 51], np.float32))[0]
    assert outputs[:-1].mean() == pytest.approx(0.1, abs=0.03) and outputs[-1] == pytest.approx(5, abs=0.3)


def test_an_observation_that_is_on_or_off_stays_so(world):
    model = Dynamics(features_of(world[0]), np.random.default_rng(1))
    for episode in world[2]:
        places = episode.observations[:, 0]
        model.replay.observe([episode._replace(observations=np.column_stack([places, places > 0.3]))])
    model.train(250)
    out = np.empty((2, 500), np.float32)
    model.move(np.vstack([model.replay.draw(500).inputs.T, np.ones(500, np.float32)]), out)
    assert set(out[1]) == {0, 1} and len(set(out[0])) > 100


def test_a_mirror_image_plays_the_mirrored_episode(world):
    basis, weights, episodes = world
    mirror = Mirror(-np.ones(2, np.float32), -np.eye(1, dtype=np.float32))
    for vector, episode in zip(weights[:10], episodes, strict=False):
        image = play(basis.actor, mirror.image(basis.actor, vector), -episode.observations[0])
        assert image.observations == pytest.approx(-episode.observations, abs=1e-5)


@pytest.mark.parametrize("offset", [0, 0.3])
def test_a_mirror_is_likely_only_where_the_env_has_one(world, offset):
    model = Dynamics(features_of(world[0]), np.random.default_rng(1))
    model.replay.observe([each._replace(observations=each.observations + np.array([offset, 0])) for each in world[2]])
    model.train(600)
    found = [(mirror.signs.tolist(), mirror.turn.tolist()) for mirror in likely_mirrors(model)]
    assert found == ([] if offset else [([-1, -1], [[-1]])])


def test_more_episodes_than_one_pass_holds_keep_their_owners(world):
    basis, weights, _ = world
    model = model_of(world, Exact)
    simulator = Simulator(model, basis.actor, Behaviours(model.features), MeanReturn())
    start = np.array([0.05, 0], np.float32)
    model.replay.draw_starts = lambda n: np.tile(start, (n, 1))
    individuals = simulator.evaluate(weights[:40], np.full(40, -np.inf), 32)
    assert MAX_COLUMNS < 40 * 32 and simulator.work > 0
    real = [play(basis.actor, vector, start).total_reward for vector in weights[:40]]
    assert [individual.mean for individual in individuals] == pytest.approx(real, abs=0.05)


def test_bounds_tell_walls_clamps_and_open_ends():
    rng = np.random.default_rng(0)
    following = np.column_stack([rng.uniform(-1, 1.2, 500), np.maximum(rng.uniform(-1, 1, 500), 0)])
    ended = following[:, 0] > 1
    following[ended, 1] = 0.5
    steps = replay.Steps(np.full((500, 3), 0.5), following, np.zeros(500), ended)
    clamps, walls, fence = dynamics._bounds(steps)[..., 0]
    assert walls == pytest.approx(np.array([[-np.inf, -np.inf], [1, np.inf]]), abs=0.02)
    assert clamps[0, 1] == 0 and clamps[0, 0] < fence[0, 0] < -1 and clamps[1, 1] > fence[1, 1] > 1


def test_replay_is_bounded_and_its_starts_balance(world, monkeypatch):
    monkeypatch.setattr(replay, "N_STEPS", 500)
    monkeypatch.setattr(replay, "N_ENDINGS", 50)
    store = model_of(world).replay
    steps = store.all()
    assert len(steps.rewards) == 550 and store.horizon == LIMIT and store.informative
    assert steps.following == pytest.approx(Slide.physics(*steps.inputs.T)[0].T, abs=1e-5)
    assert np.array_equal(steps.ended, steps.rewards == -5) and steps.ended.any()
    places = store.draw_starts(200)[:, 0]
    assert places.reshape(-1, 2).mean(1).std() < places.std() / 5


def test_a_strategy_climbs_and_widens_on_a_plateau(world):
    basis, rng = world[0], np.random.default_rng(0)
    goal = rng.standard_normal(basis.actor.n_weights)
    strategy = Strategy(Aim.REFINE, basis, rng.standard_normal(len(goal)), 0.1, 1)
    for _ in range(60):
        strategy.advance(np.zeros(N_OFFSPRING), np.square(basis.to_positions(strategy.children(rng)) - goal).sum(1))
    assert np.square(strategy.position - goal).mean() < 0.1
    position, step = strategy.position, strategy.step
    strategy.children(rng)
    strategy.advance(np.zeros(N_OFFSPRING), np.zeros(N_OFFSPRING))
    assert strategy.position is position and strategy.step == 2 * step


def test_thinning_and_choosing_keep_the_best_and_the_far(monkeypatch):
    monkeypatch.setattr(model_search, "MAX_SOLVERS", 30)
    rng, scale = np.random.default_rng(0), np.ones(2)
    points = np.vstack([rng.normal(0, 0.2, (200, 2)), [[5, 5]]])
    individuals = [Individual(8, 1, point, -float(index), 0, 1, point) for index, point in enumerate(points)]
    kept = model_search._thinned(individuals, scale)
    distances = squared_distances(positions_of(kept, scale), positions_of(kept, scale)) + np.eye(30)
    assert kept[0] is individuals[0] and kept[-1] is individuals[-1] and distances.min() > 0.08**2
    assert farthest(points, points[:1], 5, least=1) == [200]
    assert farthest(points[:0], points, 5) == []


def learn(env, steps, **kwargs):
    return CAMEO("MlpPolicy", make_vec_env(env, 8), **{"seed": 0} | kwargs).learn(steps)


def test_a_model_that_is_wrong_admits_nothing(monkeypatch):
    judge = Dynamics.judge

    def flatter(model, inputs):
        rewards, ended, strayed = judge(model, inputs)
        return np.ones_like(rewards), ended, strayed

    monkeypatch.setattr(Dynamics, "judge", flatter)
    model = learn_until(learn(Slide, 10_000, target_return=15, emitters=[AdaptiveChains, Rehearsal]), set_size)
    assert rehearsal_of(model).trust < 0.5
    assert min(mean_return(policy, Slide(), 30) for policy in model.sample_policies()[:10]) > 15


def rehearsal_of(model):
    return model._search.emitters.get("rehearsal")


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.0},
        {"behaviour": lambda episode: [len(episode.rewards)]},
        {"cost": lambda info: 0, "utility": MeanReturn(cost_weight=1)},
        {"policy_kwargs": {"net_arch": [128, 128]}},
    ],
)
def test_no_model_is_learned_where_it_cannot_apply(settings):
    model = learn(Slide, 1000, **settings)
    assert model.records(verified=False) and rehearsal_of(model) is None


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "yes", None])
def test_bad_rehearsal_is_refused(value):
    with pytest.raises(ValueError, match="rehearsal"):
        CAMEO("MlpPolicy", Slide(), rehearsal=value)


class Odd(gym.Env):
    """Any spaces. Observations are random, and the reward depends on the action."""

    def __init__(self, observation_space, action_space, length=10, unit=1.0):
        self.observation_space, self.action_space, self.length, self.unit = (
            observation_space,
            action_space,
            length,
            unit,
        )
        observation_space.seed(0)
        self.shown = [observation_space.sample() for _ in range(16)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.shown[self.np_random.integers(16)], {}

    def step(self, action):
        self.time += 1
        reward = -self.unit * float(np.abs(np.asarray(action, float) - 1).sum())
        return self.shown[self.np_random.integers(16)], reward, self.time == self.length, False, {}


def box(high, shape=(2,), dtype=np.float32):
    return spaces.Box(-high, high, shape, dtype)


ODD = {
    "offset choices": (lambda: Odd(box(1), spaces.Discrete(3, start=-1)), {}),
    "several choices": (lambda: Odd(spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([2, 3])), {}),
    "bits": (lambda: Odd(spaces.MultiBinary(3), spaces.MultiBinary(2)), {"utility": CVaR()}),
    "dict": (lambda: Odd(spaces.Dict(a=box(1), b=spaces.Discrete(2)), box(2, (2, 2))), {"policy": "MultiInputPolicy"}),
    "unbounded": (lambda: Odd(box(np.inf, dtype=np.float64), box(np.inf)), {"policy": "LinearPolicy"}),
    "huge": (lambda: Odd(box(1e15), box(2), unit=1e15), {"policy_kwargs": {"activation_fn": nn.ReLU}}),
    "tiny": (lambda: Odd(box(1e-15), box(2), unit=1e-15), {"n_chains": 1}),
    "one constant step": (lambda: Odd(box(0), spaces.Discrete(2), length=1), {"target_return": -0.5}),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ODD)
def test_rehearsal_copes_with_any_space_and_scale(name, monkeypatch):
    monkeypatch.setattr(Rehearsal, "settings", replace(Rehearsal.settings, learning_starts=500, min_updates=100))
    make, settings = ODD[name]
    model = CAMEO(
        **{"policy": "MlpPolicy", "env": make_vec_env(make, 4), "emitters": [AdaptiveChains, Rehearsal], "seed": 0}
        | settings
    ).learn(2500)
    evaluated = [strategy.latest for strategy in rehearsal_of(model).model_search.strategies]
    assert evaluated and all(np.isfinite([each.worth, *each.behaviour, *each.weights]).all() for each in evaluated)


def test_one_absurd_input_does_not_spoil_a_fit():
    rng, ones = np.random.default_rng(0), np.ones(1, np.float32)
    targets = rng.standard_normal((500, 1), np.float32)
    inputs, regressor = targets.copy(), Regressor(rng, [1, 16, 16, 1])
    inputs[0] = 1e12
    regressor.fit(inputs, targets, np.subtract, Units(0 * ones, ones, ones), 200)
    assert np.isfinite(regressor(np.ones((2, 3), np.float32))).all()
