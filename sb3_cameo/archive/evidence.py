"""A policy's weights with what its episodes showed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sb3_cameo.rollouts import Episode, Transitions
from sb3_cameo.utility import MeanReturn

# Columns of `Evidence.outcomes`. GROSS is the sum of the rewards' absolute values. The user's measures follow.
RETURN, COST, LENGTH, SUCCESS, GROSS = range(5)


def outcomes_of(episodes: Sequence[Episode]) -> np.ndarray:
    """One row for each episode."""
    outcomes = np.array([(e.total_reward, e.cost, len(e.rewards), e.success, 0, *e.measures) for e in episodes])
    lengths = outcomes[:, LENGTH].astype(int)
    sizes = np.abs(np.concatenate([episode.rewards for episode in episodes]))
    outcomes[:, GROSS] = np.add.reduceat(sizes, lengths.cumsum() - lengths)
    return outcomes


@dataclass(frozen=True, eq=False)
class Evidence:
    """
    Never changed in place, so chains, the set and the trace can share it, and an interrupt cannot tear it.

    :param uid: Identifies the weights
    :param weights: The sampled weights
    :param outcomes: One row for each episode
    :param behaviour: The mean descriptor of the episodes
    :param path: A few steps of the first episode
    """

    uid: int
    weights: np.ndarray
    outcomes: np.ndarray
    behaviour: np.ndarray
    path: Transitions

    def net_returns(self, cost_weight: float) -> np.ndarray:
        """Each episode's return, less its weighted cost."""
        returns = self.outcomes[:, RETURN]
        return returns - cost_weight * self.outcomes[:, COST] if cost_weight else returns

    def values(self, utility: MeanReturn) -> np.ndarray:
        """The utility's value of each episode."""
        return utility.values(self.net_returns(utility.cost_weight))

    def extended(self, outcomes: np.ndarray, behaviours: np.ndarray) -> Evidence:
        """This evidence with more episodes."""
        n_old = len(self.outcomes)
        behaviour = (n_old * self.behaviour + behaviours.sum(0)) / (n_old + len(outcomes))
        return replace(self, outcomes=np.concatenate([self.outcomes, outcomes]), behaviour=behaviour.astype(np.float32))

    def emptied(self) -> Evidence:
        """The same policy with its episodes forgotten."""
        return replace(self, outcomes=self.outcomes[:0].copy())


def pack_evidence(items: Sequence[Evidence]) -> dict[str, Any]:
    """Evidence as a few arrays, for saving."""
    if not items:
        return {"tickets": []}
    return {
        "tickets": [item.uid for item in items],
        "n_weights": [len(item.weights) for item in items],
        "weights": np.concatenate([item.weights for item in items]),
        "behaviours": np.array([item.behaviour for item in items]),
        "n_episodes": [len(item.outcomes) for item in items],
        "outcomes": np.concatenate([item.outcomes for item in items]),
        "path_lengths": [len(item.path.rewards) for item in items],
        "paths": Transitions.join([item.path for item in items])._asdict(),
    }


def unpack_evidence(packed: dict[str, Any]) -> list[Evidence]:
    """The inverse of ``pack_evidence``."""
    if not len(packed["tickets"]):
        return []
    weights, outcomes = split(packed["weights"], packed["n_weights"]), split(packed["outcomes"], packed["n_episodes"])
    paths = map(
        Transitions,
        *(split(packed["paths"][name], packed["path_lengths"]) for name in Transitions._fields),
        strict=True,
    )
    return list(map(Evidence, packed["tickets"].tolist(), weights, outcomes, packed["behaviours"], paths, strict=True))


def split(rows: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    """Cut rows into runs of these sizes."""
    return np.split(rows, np.cumsum(sizes, dtype=int))[:-1]
