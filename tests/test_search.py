"""The default search, end to end, and the table that guides it."""

import numpy as np
from gymnasium import spaces

from benchmarks.scoring import score
from benchmarks.tasks import TASKS
from sb3_cameo import CAMEO, MlpPolicy
from sb3_cameo.emitters import AdaptiveChains
from sb3_cameo.guidance.table_critic import GAMMA, TableCritic
from sb3_cameo.mcmc.tempering import score_spread
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.rollouts.features import Features
from sb3_cameo.search.progress import Progress


def episode(observations, actions, rewards, ending=Ending.TERMINATED):
    return Episode(0, np.array(observations), np.array(actions), np.array(rewards, float), sum(rewards), ending, 0, 0)


def test_learn_without_a_budget_ends_by_itself_with_true_routes():
    task = TASKS["Gridworld"]
    model = CAMEO("MlpPolicy", task.make(), n_policies=3, emitters=[AdaptiveChains], seed=0).learn()
    result = score(model.sample_policies(), task)
    assert result.precision == 1 and result.distinct == result.returned >= 3
    assert model.stop_reason == "it has a good set"


def test_the_spread_ignores_ties_and_huge_penalties():
    assert score_spread(np.array([-13, -13, -100, -100, -100, -10_000.0])) == 87
    assert score_spread(np.zeros(3)) > 0


def table_critic():
    actor = Actor(MlpPolicy(spaces.Discrete(3), spaces.Discrete(2)))
    return TableCritic(Features.of(actor, np.arange(3)), hopeful=True)


def test_the_table_critic_matches_the_closed_form():
    critic = table_critic()
    # Action 0 leads on to a gamble on 0 or 8; action 1 ends at once with 1.
    episodes = [episode([0, 1, 2], [0, 0], [-1, 8]), episode([0, 1, 2], [0, 0], [-1, 0]), episode([0, 2], [1], [1])]
    critic.observe(episodes * 400)
    np.testing.assert_allclose(critic.values[0], [-1 + GAMMA * 4, 1])
    assert (critic.values[1].argmax(), critic.hopeful_values[1].argmax()) == (0, 1)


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


def test_the_end_of_a_budget_counts_as_settled_though_the_return_still_rises():
    progress = Progress(steps=1000)
    progress.expect(10_000)
    for steps, settled in ((7000, False), (9000, True)):
        progress.steps = progress.improved_at = steps
        assert progress.settled() == settled
    progress.expect(np.inf)
    assert not progress.settled()
