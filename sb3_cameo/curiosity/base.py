"""The interface of a curiosity module."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from sb3_cameo.rollouts import Transitions
from sb3_cameo.rollouts.features import Features


class Curiosity(ABC):
    """
    Scores how unfamiliar steps are. Implement ``update`` and ``error``, and pass it as ``CAMEO(curiosity=...)``.

    The object is trained in place and pickled with the model. ``self.features`` turns observations and actions into
    standardised vectors.
    """

    features: Features
    #: How many nats of log utility a factor of e in novelty is worth.
    weight: float = 2.0

    def setup(self, features: Features, rng: np.random.Generator) -> None:
        """Called once, after warm-up. Draw any random initial state from ``rng``."""
        self.features = features

    @abstractmethod
    def update(self, transitions: Transitions) -> None:
        """Learn from a batch of steps."""

    @abstractmethod
    def error(self, transitions: Transitions) -> np.ndarray:
        """A non-negative number for each step: higher where it is less familiar."""

    def log_utility(self, novelty: np.ndarray, temperature: float) -> np.ndarray:
        """What an episode's mean error adds to its log utility. The log makes the error's unit irrelevant."""
        return self.weight * np.log(novelty + 1e-12)

    def novelty(self, paths: Sequence[Transitions]) -> np.ndarray:
        """The mean error along each path."""
        lengths = np.array([len(path.rewards) for path in paths])
        errors = np.asarray(self.error(Transitions.join(paths)), np.float64)
        if errors.shape != (lengths.sum(),) or not np.all((errors >= 0) & (errors < np.inf)):
            raise ValueError(f"{type(self).__name__}.error must return one finite, non-negative number for each step.")
        return np.add.reduceat(errors, np.cumsum(lengths) - lengths) / lengths

    def get_state(self) -> dict[str, np.ndarray]:
        """Arrays to save beside the model, for state that should not depend on pickle."""
        return {}

    def set_state(self, state: dict[str, np.ndarray], features: Features) -> None:
        """Called on loading, in place of ``setup``, with what ``get_state`` gave."""
        self.features = features

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "features"}
