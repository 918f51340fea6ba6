"""Action values for continuous observations, and policies that follow their gradient."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sb3_cameo.guidance.gradients import Adam, Dense, Pass, dense, differenced, new_networks, relu
from sb3_cameo.guidance.replay_buffer import ReplayBuffer
from sb3_cameo.policies.basis import Basis, input_statistics
from sb3_cameo.policies.spaces import squashing
from sb3_cameo.rollouts import Ending, Episode
from sb3_cameo.rollouts.features import Features

GAMMA, N_STEPS, TAU = 0.99, 3, 0.02
NET_ARCH, BATCH_SIZE, LEARNING_RATE, ACTOR_LEARNING_RATE = [64, 64], 256, 2e-3, 2e-2
# The replay buffer holds this many steps, or fewer if they are wide.
REPLAY_STEPS, REPLAY_NUMBERS = 200_000, 2**23
N_ACTORS = 4
# Updates before the actors are worth trying, and between restarts of one of them from a leader.
READY_AFTER, RESTART_INTERVAL = 400, 1500


class NetworkCritic:
    """
    An off-policy Q network (double Q-learning for Discrete actions, DDPG for Box), and a few actors.

    The actors have the chains' layout, and climb its gradient. As in SB3, the stored steps are not saved.

    :param basis: The chains' basis
    :param features: The shared view of observations and actions
    :param rng: The only source of randomness
    """

    def __init__(self, basis: Basis, features: Features, rng: np.random.Generator):
        self.basis, self.features, self.rng = basis, features, rng
        self.discrete = features.n_actions is not None
        self.n_updates, self.ready = 0, False
        self._reward_scale = 0.0
        width = basis.actor.n_inputs
        # A row is: input, input N_STEPS later, action features, discounted reward, discount of what follows.
        self._widths = [width, width, features.action_width, 1, 1]
        n_columns = sum(self._widths)
        self._replay = ReplayBuffer(min(REPLAY_STEPS, REPLAY_NUMBERS // n_columns), n_columns, rng)
        self._built = False

    def observe(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            length = len(episode.rewards)
            later = np.minimum(np.arange(length) + N_STEPS, length)
            rewards = np.convolve(episode.rewards, GAMMA ** np.arange(N_STEPS)[::-1])[N_STEPS - 1 :]
            discounts = GAMMA ** (later - np.arange(length)) * (
                (later < length) | (episode.ending != Ending.TERMINATED)
            )
            inputs, actions = episode.observations, self.features.actions(episode.actions)
            self._replay.add(np.column_stack([inputs[:-1], inputs[later], actions, rewards, discounts]))

    def policies(self) -> np.ndarray:
        """The actors' weights."""
        return self.basis.to_weights(self._actors)

    def train(self, n_updates: int, leaders: Sequence[np.ndarray]) -> None:
        """
        :param n_updates: Gradient steps of the critic. Every other one, the actors take a step too.
        :param leaders: Weights from which actors may restart
        """
        stored = self._replay.rows
        if not self._built and not self._start(stored):
            return
        width, mean, scale = self._widths[0], self.basis.mean.astype(np.float32), self.basis.scale.astype(np.float32)
        for _ in range(n_updates if len(stored) else 0):
            batch = self._replay.draw(BATCH_SIZE)
            inputs, later = (batch[:, :width] - mean) / scale, (batch[:, width : 2 * width] - mean) / scale
            targets = batch[:, -2] / self._reward_scale + batch[:, -1] * self._best_value(later)
            self._fit(inputs, batch[:, 2 * width : -2], targets)
            self.n_updates += 1
            if self.n_updates % 2 == 0:
                self._improve_actors(inputs[: BATCH_SIZE // 2])
                self._target_parameters += 2 * TAU * (self._parameters - self._target_parameters)
            if self.n_updates % RESTART_INTERVAL == 0 and leaders:
                # The first actor is never restarted.
                row = 1 + self.n_updates // RESTART_INTERVAL % (N_ACTORS - 1)
                self._actors[row] = self.basis.to_positions(leaders[int(self.rng.integers(len(leaders)))])
        self.ready = self.n_updates >= READY_AFTER and bool(np.isfinite(self._actors).all())

    def get_state(self) -> dict[str, np.ndarray]:
        if not self._built:
            return {}
        return {
            "network": np.concatenate([part.T.ravel() for layer in self._network for part in layer]),
            "students": self._actors,
            "inputs": np.array([self.basis.mean, self.basis.scale]),
            "numbers": np.array([self._reward_scale, self.n_updates]),
        }

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self._build(state["inputs"][0], state["inputs"][1], state["students"])
        end = 0
        for part in (part for layer in self._network for part in layer):
            part.T.flat[:] = state["network"][end : (end := end + part.size)]
        self._target_parameters[:] = self._parameters
        self._reward_scale, self.n_updates = float(state["numbers"][0]), int(state["numbers"][1])

    def _start(self, stored: np.ndarray) -> bool:
        """Build the networks, unless nothing seen so far tells one action from another."""
        rewards, discounts = stored[:, -2].astype(np.float64), stored[:, -1]
        whole = rewards[discounts == discounts.min(initial=1)]
        if not len(whole) or not rewards.any() or (discounts.all() and np.ptp(whole) == 0):
            return False
        self._reward_scale = 5 * float(np.abs(rewards).mean())
        actors = 0.5 * self.rng.standard_normal((N_ACTORS, self.basis.actor.n_weights))
        self._build(*input_statistics(stored[:, : self._widths[0]]), actors)
        return True

    def _build(self, mean: np.ndarray, scale: np.ndarray, actors: np.ndarray) -> None:
        actor, n_actions = self.basis.actor, self.features.action_width
        self.basis = replace(self.basis, mean=mean, scale=scale)
        self._factors = Basis.unit(actor).factors.astype(np.float32)
        first, last = (actor.n_inputs, n_actions) if self.discrete else (actor.n_inputs + n_actions, 1)
        vectors, (self._network, self._target, self._gradient_layers) = new_networks(
            self.rng, [first, *NET_ARCH, last], 3
        )
        self._parameters, self._target_parameters, self._gradient = vectors
        self._actors = actors.astype(np.float32)
        self._actor_activations = [differenced(layer.activations) for layer in actor.layers]
        self._optimizer = Adam(self._parameters, LEARNING_RATE)
        self._actor_optimizer = Adam(self._actors, ACTOR_LEARNING_RATE, decay=0.01)
        if not self.discrete:
            self._squashed = squashing(actor.policy.action_space, True)[0]  # type: ignore[arg-type]
        self._built = True

    def _values(self, network: list[Dense], inputs: np.ndarray, actions: np.ndarray | None = None) -> Pass:
        """The value of every Discrete action or, for each row of inputs, of these Box actions."""
        if not self.discrete:
            assert actions is not None
            inputs = np.concatenate([inputs, actions], 1)
        return Pass(network, [relu] * len(NET_ARCH) + [None], inputs)

    def _best_value(self, inputs: np.ndarray) -> np.ndarray:
        if not self.discrete:
            actions = self._actions(self._run_actors(self._actors[0], inputs).outputs)
            return self._values(self._target, inputs, actions).outputs[:, 0]
        best = self._values(self._network, inputs).outputs.argmax(1)
        return self._values(self._target, inputs).outputs[np.arange(len(best)), best]

    def _fit(self, inputs: np.ndarray, actions: np.ndarray, targets: np.ndarray) -> None:
        """One step on the Huber loss."""
        values = self._values(self._network, inputs, actions)
        errors = np.clip(values.outputs - targets[:, None], -1, 1) / len(targets)
        values.back(errors * actions if self.discrete else errors, self._gradient_layers)
        self._optimizer.step(self._gradient)

    def _improve_actors(self, inputs: np.ndarray) -> None:
        actors = self._run_actors(self._actors, inputs)
        outputs = actors.outputs
        if self.discrete:
            # Lower the expected regret, and the cross-entropy to the better actions where the choice matters.
            regrets = self._values(self._network, inputs).outputs
            regrets = regrets.max(1, keepdims=True) - regrets
            regrets /= regrets.mean() + 1e-12
            chances, stakes = _softmax(outputs), np.sqrt(regrets.mean(1, keepdims=True))
            slopes = chances * (regrets - np.vecdot(chances, regrets)[..., None])
            slopes += stakes * (chances - _softmax(-4 * regrets))
        else:
            actions = self._actions(outputs)
            values = self._values(self._network, np.tile(inputs, (N_ACTORS, 1)), actions.reshape(-1, self._widths[2]))
            rises = values.back(np.ones_like(values.outputs))[:, inputs.shape[1] :].reshape(actions.shape)
            # The small pull to zero keeps tanh from saturating, where no gradient is left.
            slopes = 2e-4 / outputs.shape[2] * outputs - rises * (1 - self._squashed * np.square(actions))
        gradient = np.empty_like(self._actors)
        actors.back(slopes / len(inputs), dense(self.basis.actor.matrices(gradient)))
        self._actor_optimizer.step(gradient * self._factors)

    def _run_actors(self, actors: np.ndarray, inputs: np.ndarray) -> Pass:
        return Pass(dense(self.basis.actor.matrices(actors * self._factors)), self._actor_activations, inputs)

    def _actions(self, outputs: np.ndarray) -> np.ndarray:
        return np.where(self._squashed, np.tanh(outputs), outputs)


def _softmax(values: np.ndarray) -> np.ndarray:
    # NumPy reduces a short last axis slowly. The floor keeps subnormal numbers out.
    columns = np.ascontiguousarray(values.T)
    weights = np.exp(np.maximum(columns - columns.max(0), -30))
    return (weights / weights.sum(0)).T
