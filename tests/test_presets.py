import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest

from benchmarks import paper
from benchmarks.exactness import PROBLEMS, StopAfter, TableEnv
from benchmarks.tasks import TASKS
from sb3_cameo import CAMEO, Bootstrap, BoundingPrior, ForwardModel, Transitions, presets
from sb3_cameo.analysis import diagnostics
from sb3_cameo.analysis.oracle import TabularOracle
from sb3_cameo.emitters import AdaptiveChains, Chains, SoftmaxChains

GRID = "sb3_cameo/Gridworld-v0"


def learn(env, arguments, n_iterations):
    return CAMEO("MlpPolicy", env, seed=0, **arguments).learn(10**9, StopAfter(n_iterations), None)


def test_algorithm_2_without_its_additions_is_algorithm_1():
    assert presets.algorithm_2(prior=False, bootstrap=False, curiosity=False) == presets.algorithm_1()


@pytest.mark.parametrize("prior, bootstrap, curiosity", list(itertools.product([False, True], repeat=3)))
def test_each_part_switches_alone_and_draws_carry_their_own_returns(prior, bootstrap, curiosity):
    model = learn(GRID, presets.algorithm_2(prior=prior, bootstrap=bootstrap, curiosity=curiosity, n_episodes=1), 25)
    trace = diagnostics.trace(model, include_burn_in=True)
    assert isinstance(model.prior, BoundingPrior) == prior
    assert model.utility.reestimate != bootstrap
    assert np.isfinite(trace.novelty).all() == curiosity
    np.testing.assert_array_equal(np.diff(trace.accepted[0]), np.diff(trace.positions[0], axis=0).any(1))


def test_a_draw_is_recorded_as_the_greedy_policy_that_the_user_gets():
    model = learn(GRID, presets.algorithm_2(n_episodes=2, temperature=20), 140)
    draws, oracle = model.sample_policies(30, "chain"), TabularOracle(GRID)
    assert [draw.record.mean_return for draw in draws] == [oracle.evaluate(draw).mean for draw in draws]
    assert len({draw.record.id for draw in draws}) > 1


@pytest.mark.parametrize("bootstrap, episodes", [(False, 2 * 3 * 20), (True, 3 + 3 * 20)])
def test_the_bootstrap_runs_one_policy_an_iteration_instead_of_two(bootstrap, episodes):
    arguments = presets.algorithm_2(prior=False, bootstrap=bootstrap, curiosity=False, n_episodes=3)
    judged = []

    class Watched(SoftmaxChains):
        def tell(self, trials, status):
            judged.extend(trial for trial in trials if trial.noise is not None)
            super().tell(trials, status)

    learn(TableEnv(*PROBLEMS["MDP"]), arguments | {"emitters": [Watched]}, 20)
    last = [index for index, trial in enumerate(judged) if trial.threshold is not None][19]
    assert sum(len(trial.episodes) for trial in judged[: last + 1]) == episodes


def test_algorithm_1_climbs():
    trace = diagnostics.trace(learn(TableEnv(*PROBLEMS["bandit"]), presets.algorithm_1(temperature=0.05), 300), True)
    assert np.median(trace.returns[0, 150:]) == trace.returns[0].max() > 0 and trace.accepted[0, -1] > 30


@pytest.mark.parametrize("decides", [False, True])
@pytest.mark.parametrize("temperature", ["auto", 100.0])
def test_the_bootstrap_with_box_actions(decides, temperature):
    arguments = {"bootstrap": Bootstrap(decides=decides), "temperature": temperature, "n_chains": 2}
    arguments["emitters"] = [AdaptiveChains if temperature == "auto" else Chains]
    model = learn(gym.make("Pendulum-v1", max_episode_steps=10), arguments, 15)
    chains = model._search.chains
    critic, state = chains.bootstrap, chains.states[0]
    assert critic.gain(state.weights, state.path, state.weights) == 0
    assert 0 < abs(critic.gain(state.weights, state.path, state.weights + 0.1)) < np.inf


def test_the_bootstrap_prefers_the_candidate_that_leans_to_the_better_arm():
    model = learn(TableEnv(*PROBLEMS["bandit"]), {"temperature": 10.0, "bootstrap": Bootstrap(), "curiosity": None}, 20)
    chains = model._search.chains
    held = {draw.evidence.path.actions[0]: draw.evidence for kept in chains.trace.kept for _, draw in kept}
    assert chains.bootstrap.gain(held[0].weights, held[0].path, held[2].weights) > 0
    assert chains.bootstrap.gain(held[2].weights, held[2].path, held[0].weights) < 0


def test_the_forward_model_learns_only_what_it_sees_and_resumes_exactly():
    def steps(states, action, shift):
        return Transitions(states, np.full(2, action), np.zeros(2), states + shift, np.zeros(2, bool))

    features = learn(GRID, presets.algorithm_2(), 1).curiosity.features
    seen, unseen = steps(np.array([0, 1]), 1, 1), steps(np.array([6, 10]), 2, 4)
    curiosity, resumed = ForwardModel(reward_weight=3.0), ForwardModel()
    curiosity.setup(features, np.random.default_rng(0))
    for _ in range(60):
        curiosity.update(seen)
    assert curiosity.error(seen).max() < 0.05 and curiosity.error(unseen).min() > 1
    assert curiosity.log_utility(np.float64(2), temperature=4) == 1.5
    resumed.set_state(copy.deepcopy(curiosity.get_state()), features)
    for module in (curiosity, resumed):
        module.update(unseen)
    np.testing.assert_array_equal(resumed.error(unseen), curiosity.error(unseen))


def test_a_saved_preset_keeps_its_trace(tmp_path):
    model = learn(GRID, presets.algorithm_2(n_episodes=2), 10)
    model.save(tmp_path / "model.zip")
    loaded = CAMEO.load(tmp_path / "model.zip", gym.make(GRID))
    np.testing.assert_equal(vars(diagnostics.trace(loaded, True)), vars(diagnostics.trace(model, True)))
    assert diagnostics.trace(loaded.learn(10**9, StopAfter(15)), True).returns.shape == (1, 15)


def test_the_benchmark_counts_visits_and_caches(tmp_path):
    run = paper.cached(
        tmp_path / "run.npz", lambda: paper.run_preset(TASKS["Gridworld"], presets.algorithm_2(n_episodes=1), 120, 0)
    )
    assert run["visits"][0, 0] >= 20 and len(run["cosine"]) == run["accepted"][-1]
    np.testing.assert_equal(paper.cached(tmp_path / "run.npz", pytest.fail), run)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: presets.algorithm_1(temperature="auto"), "temperature"),
        (lambda: presets.algorithm_1(n_episodes=0), "n_episodes"),
        (lambda: presets.algorithm_1(step=0), "step size"),
        (lambda: presets.algorithm_2(prior=BoundingPrior()), "prior must be True or False"),
        (lambda: presets.algorithm_2(curiosity_weight=-1), "curiosity_weight"),
        (lambda: Bootstrap(0.9), "decides"),
        (lambda: Bootstrap(gamma=2), "gamma"),
        (lambda: ForwardModel(64), "net_arch"),
        (lambda: ForwardModel(learning_rate=0), "learning_rate"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()
