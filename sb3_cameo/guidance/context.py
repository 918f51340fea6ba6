"""What a move may look at."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sb3_cameo.policies.basis import Basis
from sb3_cameo.rollouts import Transitions


@dataclass(frozen=True)
class Context:
    """
    :param basis: Converts positions to weights; ``basis.actor`` runs them
    :param paths: A few recent steps of each policy that moves
    :param population: The positions of all chains
    :param critic: The critic that learns from all rollouts, if a move needs one
    """

    basis: Basis
    paths: Sequence[Transitions]
    population: np.ndarray
    critic: Any = None

    def select(self, rows: np.ndarray) -> Context:
        """The context for some of the policies that move."""
        return replace(self, paths=[self.paths[row] for row in rows])
