"""
Plans that end an episode whichever of its known outcomes each action has (Cimatti et al., 2003).

Where two states look the same, an action's outcome depends on the way there, so it is no fresh draw. A plan by value
iteration then loops for ever from some starts. A strong plan has no cycle.
"""

from typing import NamedTuple

import numpy as np

from sb3_cameo.guidance.counts import Edges

# The most rounds of planning, and so the most steps of a plan.
MAX_DEPTH = 400


class Plan(NamedTuple):
    """
    :param actions: One for each state, or -1 where none is sure to end the episode
    :param visits: How often an episode is expected to be in each state
    :param gained: The rewards that it is expected to get, until it ends or comes to a state with no action
    """

    actions: np.ndarray
    visits: np.ndarray
    gained: float


def strong_plan(edges: Edges, starts: np.ndarray, costs: np.ndarray, slack: float) -> Plan:
    """
    Settle the states from the best down, each by an action whose outcomes are all settled (Knuth, 1977).

    :param edges: The transitions. Any next state beyond those of ``starts`` is the end of an episode.
    :param starts: The share of episodes that begin in each state
    :param costs: What each action costs in each state, beside its reward
    :param slack: States this near the best are settled with it, which saves rounds
    """
    n_states, n_actions = costs.shape
    pairs, following = edges.pairs, edges.following.clip(max=n_states)
    totals = np.bincount(pairs, edges.counts, costs.size)
    chances, rewards = edges.counts / totals[pairs], np.bincount(pairs, edges.rewards, costs.size) / totals.clip(1)
    gains = np.where(totals > 0, rewards - costs.ravel(), -np.inf)
    values, actions = np.append(np.full(n_states, -np.inf), 0), np.full(n_states, -1)
    for _ in range(MAX_DEPTH):
        worths = (gains + np.bincount(pairs, chances * values[following], costs.size)).reshape(costs.shape)
        best = np.where(actions < 0, worths.max(1), -np.inf)
        if not len(due := np.flatnonzero(best > best.max() - slack)):
            break
        values[due], actions[due] = best[due], worths[due].argmax(1)
    taken = actions[pairs // n_actions] == pairs % n_actions
    visits = _visits(pairs[taken] // n_actions, following[taken], chances[taken], starts)
    planned = np.flatnonzero(actions >= 0)
    return Plan(actions, visits, float(visits[planned] @ rewards[planned * n_actions + actions[planned]]))


def _visits(states: np.ndarray, following: np.ndarray, chances: np.ndarray, starts: np.ndarray) -> np.ndarray:
    visits, present = np.zeros(len(starts)), starts
    while present.any():
        visits += present
        present = np.bincount(following, chances * present[states], len(starts) + 1)[:-1]
    return visits
