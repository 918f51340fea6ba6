"""The default search, end to end, and the critics that guide it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_cameo.search.scouts import GRACE

from benchmarks.scoring import score, shortest_routes_found
from benchmarks.tasks import TASKS
from sb3_cameo import CAMEO, MlpPolicy
from sb3_cameo.guidance.network_critic import NetworkCritic
from sb3_cameo.guidance.table_critic import GAMMA, TableCritic
from sb3_cameo.mcmc.tempering import score_spread
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.rollouts.features import Features
from tests.envs import learn_until, set_size


def episode(observations, actions, rewards, ending=Ending.TERMINATED):
    return Episode(0, np.array(observations), np.array(actions), np.array(rewards, float), sum(rewards), ending, 0, 0)


def test_learn_without_a_budget_ends_with_every_shortest_route():
    task = TASKS["Gridworld"]
    model = CAMEO("MlpPolicy", task.make(), seed=0).learn()
    result = score(model.sample_policies(), task)
    found, total = shortest_routes_found(result, task)
    assert (found, result.precision) == (total, 1)
    assert model.stop_reason == "it stopped improving"


def test_the_search_gets_past_the_cliffs_deceptive_pit():
    task = TASKS["Cliff"]
    model = CAMEO("MlpPolicy", task.make(), seed=0)
    learn_until(model, lambda model: set_size(model) >= 20, chunk=20_000, limit=400_000)
    result = score(model.sample_policies(), task)
    assert result.distinct == result.returned


def test_the_spread_ignores_ties_and_huge_penalties():
    assert score_spread(np.array([-13, -13, -100, -100, -100, -10_000.0])) == 87
    assert score_spread(np.zeros(3)) > 0


def test_the_table_critic_matches_the_closed_form():
    basis = Basis.unit(Actor(MlpPolicy(spaces.Discrete(3), spaces.Discrete(2))))
    critic = TableCritic(Features(basis), hopeful=True)
    # Action 0 leads on to a gamble on 0 or 8; action 1 ends at once with 1.
    episodes = [episode([0, 1, 2], [0, 0], [-1, 8]), episode([0, 1, 2], [0, 0], [-1, 0]), episode([0, 2], [1], [1])]
    critic.observe(episodes * 400)
    np.testing.assert_allclose(critic.values[0], [-1 + GAMMA * 4, 1])
    assert (critic.values[1].argmax(), critic.hopeful_values[1].argmax()) == (0, 1)


def test_the_table_forecasts_a_policys_return():
    basis = Basis.unit(Actor(MlpPolicy(spaces.Discrete(3), spaces.Discrete(2))))
    critic = TableCritic(Features(basis), hopeful=True)
    episodes = [episode([0, 1, 2], [0, 0], [-1, 8]), episode([0, 1, 2], [0, 0], [-1, 0]), episode([0, 2], [1], [1])]
    critic.observe(episodes * 400)
    # The last policy takes an untried action in state 1, which is given the best value known.
    np.testing.assert_allclose(critic.returns(np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]])), [3, 1, -1 + 4])
    assert (critic.discoveries, critic.reach) == (3, 2)


class Lock(gym.Env):
    """One action in eight opens each of 16 doors. The others change nothing, so a wrong guess lasts all episode."""

    observation_space, action_space = spaces.Discrete(17), spaces.Discrete(8)

    def reset(self, *, seed=None, options=None):
        self.door = 0
        return 0, {}

    def step(self, action):
        self.door += int(action == 5 * self.door % 8)
        return self.door, -1.0, self.door == 16, False, {}


def test_scouts_try_new_actions_without_paying_for_loops():
    model, scouts = CAMEO("MlpPolicy", gym.wrappers.TimeLimit(Lock(), 200), target_return=-17, seed=0), []
    send = model._sampler._scouts.send
    model._sampler._scouts.send = lambda: scouts.extend(trials := send()) or trials
    learn_until(model, set_size, chunk=10_000, limit=300_000)
    assert model.records()[0].mean_return == -16
    lengths = [scout.steps for scout in scouts]
    assert len(lengths) > 20 and 16 <= max(lengths) <= 16 + GRACE


def test_nearly_linear_policies_are_linear_and_keep_to_their_basis():
    rng, actor = np.random.default_rng(0), Actor(MlpPolicy(spaces.Box(-9, 9, (4,)), spaces.Discrete(2)))
    basis, positions = Basis.unit(actor), rng.standard_normal((20, actor.n_weights))
    inputs = np.tile(np.float32([[-2, 1, 2, 0], [0, 1, 0, 1], [2, 1, -2, 2]]), (20, 1, 1))
    bends = []
    for index, variant in enumerate(basis.variants):
        weights = variant.to_weights(positions)
        np.testing.assert_allclose(variant.to_positions(weights), positions, atol=1e-5)
        assert (basis.nearest_variants(weights) == index).all()
        bends.append(np.abs(np.diff(actor.outputs(weights, inputs), 2, axis=1)).mean())
    assert bends[1] < bends[0] / 10
    assert len(Basis.unit(Actor(MlpPolicy(spaces.Discrete(3), spaces.Discrete(2)))).variants) == 1


@pytest.mark.parametrize("action_space", [spaces.Discrete(2), spaces.Box(-2, 2, (1,))])
def test_the_students_learn_the_best_action_from_random_play(action_space):
    rng, actor = np.random.default_rng(0), Actor(MlpPolicy(spaces.Box(0, 200, (1,)), action_space))
    observations = rng.uniform(0, 200, (2000, 1)).astype(np.float32)
    discrete = isinstance(action_space, spaces.Discrete)
    best = (observations[:, 0] > 100).astype(int) if discrete else observations / 100 - 1
    actions = rng.integers(2, size=2000) if discrete else rng.uniform(-2, 2, (2000, 1))
    basis = Basis.standardising(actor, observations)
    critic = NetworkCritic(basis, Features(basis), rng)
    rewards = -1e3 * np.square(actions - best).ravel()
    critic.observe([episode([o, o], [a], [r]) for o, a, r in zip(observations, actions, rewards, strict=True)])
    critic.train(600, actor.read()[None])
    assert critic.ready

    restored = NetworkCritic(basis, Features(basis), rng)
    restored.set_state(critic.get_state())
    chosen = actor.decode(actor.outputs(restored.students()[:1], observations[None])[0])
    assert np.abs(chosen - best).mean() < 0.15


def test_a_flat_reward_costs_the_critic_no_training():
    model = CAMEO("MlpPolicy", gym.make("MountainCar-v0", max_episode_steps=20), seed=0).learn(23_000)
    assert model._sampler.chains.critic.n_updates == 0
