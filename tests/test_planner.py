"""Plans on counted transitions, and the policies that imitate them."""

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_cameo import CAMEO
from sb3_cameo.emitters import AdaptiveChains, Planner
from sb3_cameo.guidance.counts import Edges
from sb3_cameo.guidance.strong_plans import strong_plan
from tests.envs import learn_until, set_size
from tests.lines import Yard, check_records

END = 99


def plan_of(transitions, costs=None):
    """Each transition is a state, one of two actions, the next state, a count and a reward. Episodes start in 0."""
    states, actions, following, counts, rewards = np.array(sorted(transitions)).T
    edges = Edges((2 * states + actions).astype(int), following.astype(int), counts, counts * rewards)
    n_states = int(states.max()) + 1
    costs = np.zeros((n_states, 2)) if costs is None else np.array(costs)
    return strong_plan(edges, np.eye(n_states)[0], costs, failure=0, slack=1e-3)


def test_a_plan_takes_the_long_way_where_the_short_one_may_loop():
    # Value iteration would take action 0, which from some starts never leaves the state.
    plan = plan_of([(0, 0, END, 90, 1), (0, 0, 0, 10, 0), (0, 1, 1, 5, 0), (1, 0, END, 5, 0.9)])
    assert plan.actions.tolist() == [1, 0] and plan.visits.tolist() == [1, 1] and plan.worth == pytest.approx(0.9)


def test_a_plan_risks_a_loop_sooner_than_a_sure_failure():
    plan = plan_of([(0, 0, END, 8, 1), (0, 0, 0, 8, 0), (0, 1, END, 50, 0)])
    assert plan.actions.tolist() == [0] and plan.worth == pytest.approx(0.5)


def test_a_state_with_no_way_out_has_no_action():
    plan = plan_of([(0, 0, END, 1, 1), (0, 1, 1, 1, 0), (1, 0, 1, 1, 5)])
    assert plan.actions.tolist() == [0, -1] and plan.visits.tolist() == [1, 0]


@pytest.mark.parametrize(("costs", "action"), [([[0.1, 0], [0, 0]], 1), ([[0.1, 0], [0.2, 0]], 0)])
def test_costs_choose_the_route_and_leave_its_worth(costs, action):
    plan = plan_of([(0, 0, END, 1, 1), (0, 1, 1, 1, 0), (1, 0, END, 1, 1)], costs)
    assert plan.actions[0] == action and plan.worth == pytest.approx(1)


class Idle(AdaptiveChains):
    """Fills the table, and then leaves the search to the planner."""

    def ask(self, n_episodes, status):
        return super().ask(n_episodes, status) if status.progress.steps < 4000 else []


def route_of(policy):
    env, route, done = Yard(), [], False
    observation = env.reset()[0]
    while not done:
        route.append(int(policy.predict(observation)[0]))
        observation, _, terminated, truncated, _ = env.step(route[-1])
        done = terminated or truncated
    return tuple(route)


def test_the_planner_adds_shortest_routes_to_the_set():
    model = CAMEO("MlpPolicy", make_vec_env(Yard, 4), target_return=-6, emitters=[Idle, Planner], seed=0).learn(4200)
    before = set_size(model)
    learn_until(model, lambda model: set_size(model) >= before + 3)
    routes = [route_of(policy) for policy in model.sample_policies()]
    assert len(set(routes)) == len(routes) and {len(route) for route in routes} == {6}
    check_records(model, Yard())


def test_the_planner_gives_up_where_observations_do_not_repeat():
    planners = []

    class Watched(Planner):
        def __init__(self, setup):
            super().__init__(setup)
            planners.append(self)

    CAMEO("MlpPolicy", "CartPole-v1", emitters=[AdaptiveChains, Watched], seed=0).learn(8000)
    assert planners[-1].retired and not planners[-1].n_runs
