"""Exact answers for envs that publish their transition table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.type_aliases import PolicyPredictor

from sb3_cameo.checks import check_integer
from sb3_cameo.policies.masks import mask_source_of


@dataclass(frozen=True)
class Evaluation:
    """
    Exact statistics of a policy's episodes.

    :param mean: Mean of the undiscounted return
    :param variance: Variance of that return
    :param failure_probability: Chance that an episode fails
    """

    mean: float
    variance: float
    failure_probability: float


def _time_limit(env: gym.Env) -> int:
    """Return the tightest time limit among an env's wrappers."""
    limits = []
    while isinstance(env, gym.Wrapper):
        limits.append(vars(env).get("_max_episode_steps"))
        env = env.env
    if not any(limits):
        raise ValueError(f"{env} has no time limit: pass horizon, or make it with max_episode_steps")
    return min(filter(None, limits))


class TabularOracle:
    """
    Dynamic programming on an env's table ``P``, undiscounted and over an exact number of steps.

    It knows only that table and ``initial_state_distrib``, so it misses whatever a wrapper changes, and dynamics
    that an env keeps outside the table (Taxi's ``fickle_passenger``).

    ``optimal_value`` is the highest mean return that any policy has. ``optimal_policy[t, state]`` is an action that
    attains it after ``t`` steps: under a time limit the best action can depend on the time left, so a policy that
    sees only the state may fall short. Among equally good actions it takes the one that ends the episode soonest.
    ``optimal_values[t, state]`` is the return still to come.

    :param env: A Gymnasium env, or its id, with ``P[state][action] = [(probability, next_state, reward, terminated)]``
    :param horizon: Most steps in an episode; the env's time limit by default
    """

    def __init__(self, env: gym.Env | str, horizon: int | None = None):
        env = gym.make(env) if isinstance(env, str) else env
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be a single Gymnasium env or its id, got {type(env).__name__}")
        core: Any = env.unwrapped
        if not (hasattr(core, "P") and hasattr(core, "initial_state_distrib")):
            raise ValueError(f"{core} is not tabular: the oracle needs its attributes P and initial_state_distrib")
        self.horizon = check_integer("horizon", _time_limit(env) if horizon is None else horizon)
        self.n_states, self.n_actions = len(core.P), len(core.P[0])
        self._observation_space = env.observation_space
        self._start = np.asarray(core.initial_state_distrib, dtype=float)

        # Arrays indexed by [state, action, outcome], padded with outcomes of probability zero.
        entries = {(s, a): core.P[s][a] for s, a in np.ndindex(self.n_states, self.n_actions)}
        table = np.zeros((4, self.n_states, self.n_actions, max(map(len, entries.values()))))
        for (state, action), outcomes in entries.items():
            table[:, state, action, : len(outcomes)] = np.transpose(outcomes)
        self._probability, self._reward = table[0], table[2]
        self._next, self._ends = table[1].astype(int), table[3].astype(bool)

        self.optimal_values, self.optimal_policy, self._is_optimal = self._value_iteration()
        self.optimal_value = float(self._start @ self.optimal_values[0])

    def _after(self, values: np.ndarray, where: Any = ...) -> np.ndarray:
        """Return the value of the state that each outcome leads to, which is zero if it ends the episode."""
        return np.where(self._ends[where], 0.0, values[self._next[where]])

    def _value_iteration(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return, for each time and state, the optimal value, one optimal action and a mask of all of them."""
        values = np.zeros((self.horizon + 1, self.n_states))
        policy = np.zeros((self.horizon, self.n_states), dtype=int)
        is_optimal = np.zeros((self.horizon, self.n_states, self.n_actions), dtype=bool)
        steps_left = np.zeros(self.n_states)
        for t in reversed(range(self.horizon)):
            q_values = (self._probability * (self._reward + self._after(values[t + 1]))).sum(-1)
            values[t] = q_values.max(-1)
            is_optimal[t] = values[t, :, None] - q_values <= 1e-12 * np.abs(values[t]).max()
            steps = np.where(is_optimal[t], 1 + (self._probability * self._after(steps_left)).sum(-1), np.inf)
            policy[t], steps_left = steps.argmin(-1), steps.min(-1)
        return values, policy, is_optimal

    def _actions(self, policy: PolicyPredictor | ArrayLike) -> np.ndarray:
        """Return a policy's action for each time and state."""
        if hasattr(policy, "predict"):
            if self._observation_space != spaces.Discrete(self.n_states):
                raise ValueError(
                    f"The env's observations are {self._observation_space}, not the states of its table: "
                    "pass an array with the action for each state"
                )
            if mask_source_of(getattr(policy, "policy", policy)) is not None:
                raise ValueError(
                    "The policy acts under masks, which the env's table does not hold: "
                    "pass an array with the action for each state"
                )
            policy = policy.predict(np.arange(self.n_states), deterministic=True)[0]
        actions, shape = np.asarray(policy), self.optimal_policy.shape
        if actions.shape not in (shape[1:], shape):
            raise ValueError(f"policy must have predict(), or shape {shape[1:]} or {shape}, got shape {actions.shape}")
        if not np.isin(actions, np.arange(self.n_actions)).all():
            raise ValueError(f"actions must be integers from 0 to {self.n_actions - 1}, got {np.unique(actions)}")
        return np.broadcast_to(actions.astype(int), shape)

    def _default_failures(self) -> np.ndarray:
        """Mark the outcomes that end worse than the best ending, or go on at a cost above the median step's."""
        possible = self._probability > 0
        steps = self._reward[possible & ~self._ends]
        usual = np.median(steps) if steps.size else -np.inf
        # An absorbing state's self-loop is bookkeeping, not a way to end.
        loops = self._next == np.arange(self.n_states)[:, None, None]
        absorbing = (~possible | loops & self._ends).all((1, 2), keepdims=True)
        endings = self._reward[possible & self._ends & ~absorbing]
        return self._reward < np.where(self._ends, endings.max(initial=-np.inf), usual)

    def evaluate(
        self,
        policy: PolicyPredictor | ArrayLike,
        is_failure: Callable[[int, int, int, float, bool], bool] | None = None,
        timeout_fails: bool = True,
    ) -> Evaluation:
        """
        Evaluate a deterministic policy exactly.

        By default an episode fails if it ends with less reward than the env's best ending (a pit, a hole), has a
        step that goes on but pays less than the median of such steps (CliffWalking's fall, Taxi's illegal
        pick-up), or runs out of time.

        :param policy: Anything with SB3's ``predict``, or actions indexed by ``[state]`` or by ``[t, state]``
        :param is_failure: Replaces the default rule for steps. It takes
            ``(state, action, next_state, reward, terminated)``, and one true answer fails the episode.
        :param timeout_fails: Whether an episode that is still going at the horizon fails
        :return: Mean and variance of the return, and the chance of failure
        """
        actions = self._actions(policy)
        if is_failure is None:
            fails = self._default_failures()
        else:
            fails = np.zeros_like(self._ends)
            for s, a, k in np.argwhere(self._probability > 0).tolist():
                outcome = (array[s, a, k].item() for array in (self._next, self._reward, self._ends))
                fails[s, a, k] = is_failure(s, a, *outcome)

        mean, variance = np.zeros((2, self.n_states))
        failure = np.full(self.n_states, float(timeout_fails))
        for step_actions in actions[::-1]:
            taken = np.arange(self.n_states), step_actions
            probability = self._probability[taken]
            returns = self._reward[taken] + self._after(mean, taken)
            mean = (probability * returns).sum(-1)
            variance = (probability * ((returns - mean[:, None]) ** 2 + self._after(variance, taken))).sum(-1)
            failure = (probability * np.where(fails[taken], 1.0, self._after(failure, taken))).sum(-1)
        overall = self._start @ mean
        overall_variance = self._start @ (variance + (mean - overall) ** 2)
        return Evaluation(float(overall), float(overall_variance), min(float(self._start @ failure), 1.0))

    def optimal_routes(self, max_routes: int = 10_000) -> list[tuple[int, ...]]:
        """
        List every sequence of states that has the optimal return from its start. The env must be deterministic.

        :param max_routes: Raise an error as soon as there are known to be more routes than this
        :return: The routes, sorted, each from a start state to the final state
        """
        if not np.allclose(self._probability.max(-1), 1.0, rtol=0, atol=1e-12):
            raise ValueError("optimal_routes needs a deterministic env, but some actions have several outcomes")
        outcome = self._probability.argmax(-1, keepdims=True)
        targets, ends = (np.take_along_axis(array, outcome, -1)[..., 0].tolist() for array in (self._next, self._ends))
        finished: set[tuple[int, ...]] = set()
        growing: set[tuple[int, ...]] = {(state,) for state in np.flatnonzero(self._start).tolist()}
        for is_optimal in self._is_optimal:
            prefixes, growing = growing, set()
            for route in prefixes:
                state = route[-1]
                for action in np.flatnonzero(is_optimal[state]):
                    (finished if ends[state][action] else growing).add((*route, targets[state][action]))
                # Every optimal prefix extends to a route of its own, so this count never overshoots.
                if len(finished) + len(growing) > max_routes:
                    raise ValueError(
                        f"There are more than {max_routes} optimal routes: raise max_routes or shorten the horizon"
                    )
        return sorted(finished | growing)
