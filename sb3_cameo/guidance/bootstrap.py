"""The paper's trajectory bootstrap: a candidate's return, estimated from the incumbent's steps."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from sb3_cameo.checks import check_number
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import Transitions
from sb3_cameo.rollouts.features import Features

N_WAVES = 48
# The critic's sums fade by this factor with each batch, so that it follows the chains.
MEMORY = 0.98
MAX_WEIGHT = 5.0
# The standard deviation, in the last layer's units, given to Box actions so that they have a density.
BOX_NOISE = 0.5


@dataclass(frozen=True)
class Bootstrap:
    """
    Estimates G(θ') - G(θ) as the mean, over θ's stored steps, of (importance weight - 1) x TD error.

    Where policies are deterministic, the weight comes from a softened reading of their outputs.

    :param decides: If true, as in the paper, the estimate alone accepts or rejects, and only the winner is run.
        That biases the chain. Otherwise it is the first stage of delayed acceptance, which does not.
    :param gamma: Discount of the critic
    """

    decides: bool = False
    gamma: float = 0.99

    def __post_init__(self) -> None:
        if not isinstance(self.decides, bool):
            raise ValueError(f"decides must be True or False; got {self.decides!r}")
        check_number("gamma", self.gamma, 0, 1)


class BootstrapCritic:
    """
    The state values behind a ``Bootstrap``, by least-squares TD learning on random features.

    :param rng: Draws the features
    """

    def __init__(self, settings: Bootstrap, actor: Actor, features: Features, rng: np.random.Generator):
        self.settings, self.actor, self.features = settings, actor, features
        #: The temperature at which outputs are read as logits.
        self.softness = 1.0
        width = features.observation_width
        size = width + N_WAVES + 1
        #: All that there is to save.
        self.state = {
            "frequencies": rng.normal(0, 1 / np.sqrt(width), (width, N_WAVES)),
            "phases": rng.uniform(0, 2 * np.pi, N_WAVES),
            "sums": np.zeros((size, size + 1)),
            "coefficients": np.zeros(size),
        }

    def update(self, transitions: Transitions) -> None:
        """Learn from a batch of steps."""
        here, change = self._temporal_differences(transitions)
        sums = MEMORY * self.state["sums"] + here.T @ np.column_stack([-change, transitions.rewards])
        coefficients = np.linalg.solve(sums[:, :-1] + np.eye(len(sums)), sums[:, -1])
        self.state = self.state | {"sums": sums, "coefficients": coefficients}

    def gain(
        self, weights: np.ndarray, path: Transitions, candidate: np.ndarray, extra: np.ndarray | float = 0.0
    ) -> float:
        """
        The candidate's estimated gain in return for each step.

        :param weights: The policy that took the steps of ``path``
        :param extra: A further reward for each step
        """
        errors = path.rewards + extra + self._temporal_differences(path)[1] @ self.state["coefficients"]
        outputs = self.actor.outputs(np.stack([weights, candidate]), path.observations[None]).astype(np.float64)
        log_weights = np.minimum(self._log_importance(outputs[0], outputs[1], path.actions), np.log(MAX_WEIGHT))
        return float(np.mean(np.expm1(log_weights) * errors))

    def _log_importance(self, own: np.ndarray, other: np.ndarray, actions: np.ndarray) -> np.ndarray:
        if isinstance(self.features.action_space, spaces.Box):
            return -0.5 * np.square((other - own) / BOX_NOISE).sum(1)
        taken, own, other = self.features.actions(actions), own / self.softness, other / self.softness
        if self.features.n_actions is None:
            signs = 2 * taken - 1
            return (np.logaddexp(0, -signs * own) - np.logaddexp(0, -signs * other)).sum(1)
        return ((other - own) * taken).sum(1) - np.logaddexp.reduce(other, 1) + np.logaddexp.reduce(own, 1)

    def _temporal_differences(self, transitions: Transitions) -> tuple[np.ndarray, np.ndarray]:
        here, there = self._basis(transitions.observations), self._basis(transitions.next_observations)
        return here, self.settings.gamma * ~transitions.terminated[:, None] * there - here

    def _basis(self, observations: np.ndarray) -> np.ndarray:
        states = np.clip(self.features.observations(observations), -10, 10)
        waves = np.cos(states @ self.state["frequencies"] + self.state["phases"])
        return np.column_stack([states, waves, np.ones(len(states))])
