"""
Plans that end an episode whichever of its known outcomes each action has (Cimatti et al., 2003).

Where two states look the same, an action's outcome depends on the way there, so it is no fresh draw. A plan for the
expected outcome then loops for ever from some starts. A plan for the worst outcome cannot.
"""

from typing import NamedTuple

import numpy as np

from sb3_cameo.guidance.counts import Edges

# The most steps of a plan.
MAX_DEPTH = 200


class Table(NamedTuple):
    """Counted transitions among ``n_states`` states. State ``n_states`` is the end of an episode."""

    edges: Edges
    n_states: int
    n_actions: int


def strong_plan(table: Table, costs: np.ndarray) -> np.ndarray:
    """
    The action in each state that has the best worst case, or -1 where none is sure to end the episode.

    :param costs: What each pair of a state and an action costs, beside its reward
    """
    pairs, following, counts, rewards = table.edges
    tried, firsts = np.unique(pairs, return_index=True)
    states, rows = np.unique(tried // table.n_actions, return_index=True)
    gains, values = rewards / counts - costs[pairs], np.append(np.full(table.n_states, -np.inf), 0)
    for _ in range(MAX_DEPTH):
        worths = np.minimum.reduceat(gains + values[following], firsts)
        if np.array_equal(best := np.maximum.reduceat(worths, rows), values[states]):
            break
        values[states] = best
    grid = np.full((table.n_states, table.n_actions), -np.inf)
    grid.flat[tried] = worths
    return np.where(np.isfinite(grid.max(1)), grid.argmax(1), -1)


def expected_visits(table: Table, plan: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """How often a plan is in each state, if each outcome is as likely as it has been, from these shares of starts."""
    states, actions = np.divmod(table.edges.pairs, table.n_actions)
    taken = plan[states] == actions
    states, following, counts = states[taken], table.edges.following[taken], table.edges.counts[taken]
    chances, visits, present = counts / np.bincount(states, counts)[states], np.zeros(table.n_states), starts
    for _ in range(MAX_DEPTH):
        visits += present
        if not (present := np.bincount(following, chances * present[states], table.n_states + 1)[:-1]).any():
            break
    return visits
