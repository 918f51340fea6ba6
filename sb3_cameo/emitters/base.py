"""The interface of a source of candidates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_cameo.archive.behaviour import Behaviours
from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.generator import Centre
from sb3_cameo.curiosity import Curiosity
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.basis import Basis
from sb3_cameo.policies.layouts import reshaped
from sb3_cameo.rollouts.features import Features
from sb3_cameo.search.settings import Settings
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial

# The hidden layers of SB3's PPO.
WIDE = (64, 64)


@dataclass(frozen=True)
class Setup:
    """
    What an emitter is built from, once the warm-up is over.

    :param basis: Maps standard normal positions to the weights of sensible policies
    :param curiosity: The module that learns from every emitter's episodes, if there is one
    :param rng: The only source of randomness to use
    :param trained: The policy that ``from_model`` starts from
    :param any_width: Whether the user has left the hidden layers to CAMEO
    """

    settings: Settings
    basis: Basis
    behaviours: Behaviours
    curiosity: Curiosity | None
    rng: np.random.Generator
    trained: Evidence | None
    any_width: bool

    @property
    def actor(self) -> Actor:
        """The layout of the model's own policy."""
        return self.basis.actor

    @property
    def features(self) -> Features:
        """The shared view of observations and actions."""
        return self.behaviours.features

    def wide_actor(self) -> Actor:
        """A new layout for gradients to train whole. It is wider, unless the user has chosen the hidden layers."""
        return Actor(reshaped(self.actor.policy, list(WIDE) if self.any_width else None))


class Emitter(ABC):
    """
    A source of candidates. Implement ``ask``, and pass the class in ``CAMEO(emitters=[...])``.

    Every policy that it runs without noise is offered to the archive, which alone decides what is tested. The scheduler
    gives it more steps while its candidates are the best, or the most different.
    """

    #: Its share of the search while it pays, relative to the others'.
    weight = 1.0
    #: How many times its recent gain the scheduler expects it to gain still.
    foresight = 2.0
    #: Whether learning from a step costs it more CPU than the step. Many envs go mostly to others, unless it leads.
    costly = False
    #: Whether it has found that it cannot serve this env. The others then share all the steps of the search.
    retired = False

    def __init__(self, setup: Setup):
        self.setup, self.rng = setup, setup.rng

    @property
    def name(self) -> str:
        """Its key in the logs and in the saved file."""
        return type(self).__name__

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        """Whether it can serve this model."""
        return True

    @abstractmethod
    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        """Trials of about ``n_episodes`` in all, or none if it has nothing to run. Others may still be under way."""

    def tell(self, trials: Sequence[Trial], status: Status) -> None:  # noqa: B027
        """Learn from its own trials that have ended."""

    def observe(self, trials: Sequence[Trial], status: Status) -> None:  # noqa: B027
        """Learn from everyone's, its own and the tests included."""

    def suggest(self, status: Status) -> Sequence[Centre]:
        """New policies that it believes to be near-optimal, but will not run. The generator may draw around them."""
        return []

    def interrupt(self) -> None:  # noqa: B027
        """Its trials under way will never end."""

    def doubt(self) -> None:  # noqa: B027
        """The env may have changed, so what it remembers of returns may not hold."""

    def metrics(self) -> dict[str, float]:
        """Values to log, by key."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """What to save: nested dicts of arrays."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """The inverse of ``state_dict``. Every value comes back as an array, and empty dicts are left out."""
