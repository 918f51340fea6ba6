"""Observations and actions as short vectors of comparable size."""

import numpy as np
from gymnasium import spaces

from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.basis import ABSURD, input_statistics
from sb3_cameo.policies.spaces import choices, squashing

MAX_WIDTH = 64
# Standardised observations are clipped to this size.
MAX_STANDARD = 1e3


class Features:
    """
    The view of observations and actions that curiosity, critics and behaviours share. It is fixed at warm-up.

    ``n_states`` is the number of states when observations are Discrete, and otherwise None; likewise ``n_actions``.

    :param actor: The policies' layout
    :param mean: The centre of each input; likewise ``scale``
    """

    def __init__(self, actor: Actor, mean: np.ndarray, scale: np.ndarray):
        self.mean, self.scale = mean.astype(np.float32), scale.astype(np.float32)
        #: An input beyond this size is absurd.
        self.limit = ABSURD * float((np.abs(mean) + scale).max())
        self.action_space = space = actor.policy.action_space
        self.n_states = actor.n_inputs if actor.indexed else None
        self.n_actions = int(space.n) if isinstance(space, spaces.Discrete) else None
        self.observation_width = min(actor.n_inputs, MAX_WIDTH)
        self.action_width = spaces.flatdim(space)
        if actor.n_inputs > MAX_WIDTH:
            # RandomState's stream is frozen, so saved behaviours keep their meaning under any NumPy.
            projection = np.random.RandomState(0).standard_normal((actor.n_inputs, MAX_WIDTH))
            self._projection = (projection / np.sqrt(MAX_WIDTH if actor.indexed else actor.n_inputs)).astype(np.float32)
        else:
            self._projection = np.eye(actor.n_inputs, dtype=np.float32)
        if isinstance(space, spaces.Box):
            _, self._middle, half_width = squashing(space, True)
            self._half_width = np.where(half_width > 0, half_width, 1)
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes, self._start = choices(space)
            self._offsets = np.cumsum(sizes) - sizes - self._start
            self._choices = self._start[0] + np.arange(sizes[0])[:, None]

    @classmethod
    def of(cls, actor: Actor, inputs: np.ndarray) -> Features:
        """The view that suits inputs like these."""
        if actor.indexed:
            return cls(actor, np.zeros(actor.n_inputs), np.ones(actor.n_inputs))
        return cls(actor, *input_statistics(inputs))

    def observations(self, observations: np.ndarray) -> np.ndarray:
        """Standardised or one-hot observations, projected down if they are wider than ``MAX_WIDTH``."""
        if self.n_states is not None:
            return self._projection[observations]
        standard = ((observations - self.mean) / self.scale).clip(-MAX_STANDARD, MAX_STANDARD)
        return standard @ self._projection if standard.shape[-1] > MAX_WIDTH else standard

    def actions(self, actions: np.ndarray) -> np.ndarray:
        """One-hot actions, bits, or Box actions scaled to [-1, 1]."""
        flat = actions.reshape(len(actions), -1)
        if isinstance(self.action_space, spaces.Box):
            return ((flat - self._middle) / self._half_width).astype(np.float32)
        if isinstance(self.action_space, spaces.MultiBinary):
            return flat.astype(np.float32)
        if self.n_actions is not None:
            return (self._choices == flat.T).astype(np.float32).T
        one_hot = np.zeros((len(flat), self.action_width), np.float32)
        one_hot[np.arange(len(flat))[:, None], flat + self._offsets] = 1
        return one_hot

    def action_indices(self, actions: np.ndarray) -> np.ndarray:
        """Discrete actions, counted from zero."""
        return actions - self._start[0]
