"""What a critic offers to the search."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from sb3_cameo.rollouts import Episode


class Critic(ABC):
    """Learns action values from every rollout, rejected ones included."""

    #: Whether it has learned enough to guide a move.
    ready = False

    @abstractmethod
    def observe(self, episodes: Sequence[Episode]) -> None:
        """Remember these episodes."""

    @abstractmethod
    def get_state(self) -> dict[str, np.ndarray]:
        """Arrays to save."""

    @abstractmethod
    def set_state(self, state: dict[str, np.ndarray]) -> None:
        """The inverse of ``get_state``."""
