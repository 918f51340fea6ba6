"""Curiosity as the uncertainty of a linear model."""

import numpy as np

from sb3_cameo.curiosity.base import Curiosity
from sb3_cameo.rollouts import Transitions
from sb3_cameo.rollouts.features import Features

N_WAVES = 32


class ExpectedError(Curiosity):
    """
    The default: the error that a linear model expects to make at the state reached, φᵀA⁻¹φ, with A = I + Σφφᵀ.

    On Discrete observations that is 1 / (1 + visits). Otherwise φ is the observation and random waves of it. Unlike a
    real prediction error, it falls with every visit, even where the env is noisy.
    """

    def setup(self, features: Features, rng: np.random.Generator) -> None:
        width = features.observation_width
        if features.n_states is not None:
            state = {"information": np.ones(features.n_states)}
        else:
            state = {
                "information": np.eye(width + N_WAVES),
                "frequencies": rng.normal(0, 1 / np.sqrt(width), (width, N_WAVES)).astype(np.float32),
                "phases": rng.uniform(0, 2 * np.pi, N_WAVES).astype(np.float32),
            }
        self.set_state(state, features)

    def get_state(self) -> dict[str, np.ndarray]:
        return self._state

    def set_state(self, state: dict[str, np.ndarray], features: Features) -> None:
        self.features, self._state = features, state

    def update(self, transitions: Transitions) -> None:
        if self.features.n_states is not None:
            np.add.at(self._state["information"], transitions.next_observations, 1)
        else:
            basis = self._basis(transitions)
            self._state["information"] += basis.T @ basis

    def error(self, transitions: Transitions) -> np.ndarray:
        information = self._state["information"]
        if self.features.n_states is not None:
            return 1 / information[transitions.next_observations]
        basis = self._basis(transitions)
        return np.abs(np.einsum("ij,ij->i", basis @ np.linalg.inv(information), basis))

    def _basis(self, transitions: Transitions) -> np.ndarray:
        states = np.clip(self.features.observations(transitions.next_observations), -1e3, 1e3)
        waves = np.cos(states @ self._state["frequencies"] + self._state["phases"])
        return np.concatenate([states, waves], 1, dtype=np.float64)
