"""A move that follows the critic."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sb3_cameo.guidance.context import Context
from sb3_cameo.guidance.table_critic import TableCritic
from sb3_cameo.mcmc.moves import Move, Proposal
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rollouts import Transitions

POOL = 64


@dataclass(frozen=True)
class GuidedMove(Move):
    """
    With Discrete observations and actions, propose what planning on all counted transitions expects to be better.

    A step of 1 makes every state greedy. A smaller one leaves the policy's path in one state, by one of the better
    actions, and is greedy off the path. Untried actions count as promising only if there is curiosity.
    """

    exact: ClassVar[bool] = False
    steps: tuple[float, ...] = (0.4, 1.0)

    def available(self, context: Context) -> bool:
        """Whether the critic has learned enough."""
        return context.critic is not None and context.critic.ready

    def propose(self, rng: np.random.Generator, positions: np.ndarray, steps: np.ndarray, context: Context) -> Proposal:
        critic = context.critic
        assert critic is not None
        rows = zip(positions.copy(), steps[:, 0], context.paths, strict=True)
        return Proposal(np.array([_follow_table(rng, *row, critic, context.basis) for row in rows]))


def _follow_table(
    rng: np.random.Generator, position: np.ndarray, step: float, path: Transitions, critic: TableCritic, basis: Basis
) -> np.ndarray:
    values = critic.hopeful_values if critic.hopeful and rng.random() < 0.5 else critic.values
    regrets = values.max(1, keepdims=True) - values
    positive = regrets[(regrets > 0) & (critic.visits > 0)]
    scale = np.median(positive) if len(positive) else 1.0
    noise = rng.gumbel(size=values.shape) * scale
    wanted = (noise * (1e-6 + rng.random() / np.sqrt(1 + critic.visits) * critic.noisy) - regrets).argmax(1)
    if step < 1:
        taken = critic.features.action_indices(path.actions)
        pick = int(rng.integers(len(taken)))
        kept = slice(None) if rng.random() < 0.5 else slice(pick)
        wanted[path.observations[kept]] = taken[kept]
        state = path.observations[pick]
        preferences = noise[state] - regrets[state]
        preferences[taken[pick]] = -np.inf
        wanted[state] = preferences.argmax()
    return _with_actions(rng, position, wanted, basis)


def _with_actions(rng: np.random.Generator, position: np.ndarray, wanted: np.ndarray, basis: Basis) -> np.ndarray:
    """Change a position in place so that it takes the wanted action in each state, as far as its later layers can."""
    actor = basis.actor
    # Each state's row alone decides its action, so rows are taken from a pool whose actions are known.
    table = actor.matrices(position)[0][:-1]
    states = np.arange(len(table))
    probes = np.tile(position, (-(-POOL // len(table)), 1))
    tables = actor.matrices(probes)[0][:, :-1]
    tables[:] = rng.standard_normal(tables.shape)
    pool = tables.reshape(-1, table.shape[1])
    outputs = actor.outputs(basis.to_weights(np.vstack([position, probes])), np.tile(states, (1 + len(probes), 1)))
    current, offered = outputs[0].argmax(1), outputs[1:].argmax(2).ravel()
    for action in np.unique(offered):
        changed = np.flatnonzero((wanted == action) & (current != action))
        table[changed] = pool[rng.choice(np.flatnonzero(offered == action), len(changed))]
    return position
