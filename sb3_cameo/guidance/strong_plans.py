"""
Plans that, where they can, end an episode whichever of its known outcomes each action has (Cimatti et al., 2003).

Where two states look the same, an action's outcome depends on the way there, so it is no fresh draw. A plan by value
iteration then loops for ever from some starts. Here any outcome that may close a loop counts as a failure.
"""

from typing import NamedTuple

import numpy as np

from sb3_cameo.guidance.counts import Edges

# The most rounds of planning, and the most steps for which a plan is followed.
MAX_DEPTH = 400
# An outcome weighs this power of its count, since one that was rare under other policies may be usual under the plan.
FLATTENING = 0.25


class Plan(NamedTuple):
    """
    :param actions: One for each state, or -1 where none is known to lead to the end of an episode
    :param visits: How often an episode is expected to be in each state
    :param worth: The return that is expected, whatever the costs
    """

    actions: np.ndarray
    visits: np.ndarray
    worth: float


def strong_plan(edges: Edges, starts: np.ndarray, costs: np.ndarray, failure: float, slack: float) -> Plan:
    """
    Settle the states from the best down, each by what its actions gain from those already settled (Knuth, 1977).

    :param edges: The transitions. Any next state beyond those of ``starts`` is the end of an episode.
    :param starts: The share of episodes that begin in each state
    :param costs: What each action costs in each state, beside its reward
    :param failure: The value of a state that is not settled
    :param slack: States this near the best are settled with it, which saves rounds
    """
    n_states, n_actions = costs.shape
    pairs, following, weights = edges.pairs, edges.following.clip(max=n_states), edges.counts**FLATTENING
    chances = weights / np.bincount(pairs, weights)[pairs]
    gains = np.bincount(pairs, chances * edges.rewards / edges.counts, costs.size) - costs.ravel()
    values, actions = np.append(np.full(n_states, failure), 0.0), np.full(n_states, -1)
    for _ in range(MAX_DEPTH):
        leads = np.bincount(pairs, np.append(actions >= 0, True)[following], costs.size) > 0
        worths = gains + np.bincount(pairs, chances * values[following], costs.size)
        worths = np.where(leads, worths, -np.inf).reshape(costs.shape)
        best = np.where(actions < 0, worths.max(1), -np.inf)
        if not len(due := np.flatnonzero(best > best.max() - slack)):
            break
        values[due], actions[due] = best[due], worths[due].argmax(1)
    taken = actions[pairs // n_actions] == pairs % n_actions
    visits = _visits(pairs[taken] // n_actions, following[taken], chances[taken], starts)
    paid = visits @ np.where(actions < 0, 0, costs[np.arange(n_states), actions])
    return Plan(actions, visits, float(starts @ values[:-1] + paid))


def _visits(states: np.ndarray, following: np.ndarray, chances: np.ndarray, starts: np.ndarray) -> np.ndarray:
    visits, present = np.zeros(len(starts)), starts
    for _ in range(MAX_DEPTH):
        visits += present
        if (present := np.bincount(following, chances * present[states], len(starts) + 1)[:-1]).sum() < 1e-6:
            break
    return visits
