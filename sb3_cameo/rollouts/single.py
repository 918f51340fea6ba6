"""Runs jobs one after another in a single env."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts.costs import Cost, check_cost
from sb3_cameo.rollouts.cutting import Cutter
from sb3_cameo.rollouts.episodes import Ending, Episode, Job
from sb3_cameo.rollouts.horizon import Horizon
from sb3_cameo.rollouts.infos import stack, success_of, take
from sb3_cameo.rollouts.measures import Measured
from sb3_cameo.rollouts.runner import MAX_BACKLOG, LocalRunner, check_finite

# Up to this many numbers are summed faster by Python than by NumPy.
NARROW = 48


class SingleRunner(LocalRunner):
    """
    Steps the one env of a ``DummyVecEnv`` directly, since batches of one cost more than a step of a simple env.

    The arguments are those of ``VectorRunner``. The env must allow early resets.
    """

    def __init__(
        self, env: DummyVecEnv, observations: Any, actor: Actor, horizon: Horizon, cost: Cost | None, measured: Measured
    ):
        super().__init__(env, actor, horizon, cost, measured)
        self._inner, self._cutter = env.envs[0], Cutter(env)
        check_finite(observations, "observation")
        self._like, self._observation = observations, take(observations, 0)
        inputs = actor.encode(observations)
        actions = self._policies.act(inputs, None if self._masks is None else self._masks.read())
        # Whether an observation can go into the log as it is.
        self._plain = inputs is observations and actor.tabular
        if isinstance(env.observation_space, spaces.Box) and observations[0].size <= NARROW:
            self._plain = actor.encode(floats := observations.astype(np.float32)) is floats
        # The episode under way. The log of inputs is one row ahead.
        self._job: Job | None = None
        self._inputs, self._actions = inputs.repeat(65, 0), actions.repeat(65, 0)
        self._rewards: list[float] = []
        self._return = 0.0
        # Its rows of the optional fields of `Episode`, by name.
        self._extras: dict[str, list[Any]] = defaultdict(list)
        # Whether that episode is the rest of an abandoned one, which counts for nothing.
        self._leftover = False

    def submit(self, jobs: Iterable[Job]) -> None:
        """Queue jobs."""
        self._queue.extend(jobs)
        if self._job is None and self._queue:
            self._job = self._queue.popleft()
            self._policies.set(0, self._job.weights)
        self.needs_jobs = self._job is None or self._backlog > MAX_BACKLOG

    def present(self) -> tuple[Any, np.ndarray]:
        """The observation for the next step, and whether it starts an episode."""
        return self._batch(self._observation), np.array([not self._rewards])

    def step(self) -> dict[str, Any]:
        """Take one step, and return what SB3 callbacks expect to find."""
        action, observation, reward, info, ending = self._play(1)
        info = {**info, "TimeLimit.truncated": ending not in (None, Ending.TERMINATED)}
        if ending is not None:
            # A copy, since an env may write its next observation into the same buffer.
            info["terminal_observation"] = take(self._batch(observation), 0)
            if ending >= Ending.CAPPED:
                self._cutter.mark([info], [0])
            observation = self._end(ending, info)
        rewards, dones = np.array([reward]), np.array([ending is not None])
        return {
            "actions": action[None],
            "new_obs": self._batch(observation),
            "rewards": rewards,
            "dones": dones,
            "infos": [info],
        }

    def _step_unwatched(self) -> None:
        *_, info, ending = self._play(self.limit - self.n_steps)
        if ending == Ending.CAPPED:
            self._cutter.mark([info := dict(info)], [0])
        if ending is not None:
            self._end(ending, info)

    def _play(self, most: float) -> tuple[Any, Any, Any, dict[str, Any], Ending | None]:
        """Take at least one step of the episode under way. Returns the last, and the ending if there is one."""
        assert self._job is not None
        rewards, total, cap = self._rewards, self._return, self.horizon.cap
        floor = -math.inf if self._continuity.carries_on else self._job.floor
        if (first := len(rewards)) + 1 == len(self._inputs):
            self._inputs, self._actions = (np.concatenate([log, log]) for log in (self._inputs, self._actions))
        input_log, action_log, inputs = self._inputs, self._actions, self._inputs[first]
        act = self._policies.act if self._masks is None else self._act_masked
        step = self._inner.step if self._masks is None and self._measures is None else self._step_and_read
        cost, isfinite = self._cost, math.isfinite
        plain, unchecked = self._plain, self._plain and not self.actor.tabular
        try:
            for now in range(first, int(max(first + 1, min(first + most, cap, len(input_log) - 1)))):
                action_log[now] = action = act(inputs)[0]
                observation, reward, terminated, truncated, info = step(action)
                rewards.append(reward := float(reward))
                total += reward
                input_log[now + 1] = observation if plain else self._encode(observation)
                inputs = input_log[now + 1]
                if not isfinite(total + sum(inputs.tolist()) if unchecked else total):
                    check_finite(np.array(reward), "reward")
                    check_finite(inputs, "observation")
                if cost is not None:
                    self._extras["step_costs"].append(cost(info))
                if terminated or truncated or total < floor:
                    break
        finally:
            self.n_steps += len(rewards) - first
        self._return, self._observation, ending = total, observation, None
        if terminated or truncated:
            ending = Ending.TERMINATED if terminated else Ending.TRUNCATED
        elif len(rewards) >= cap or total < floor:
            ending = Ending.CAPPED if len(rewards) >= cap else Ending.ABANDONED
        return action, observation, reward, info, ending

    def _act_masked(self, inputs: np.ndarray) -> np.ndarray:
        assert self._masks is not None
        self._extras["masks"].append((masks := self._masks.read())[0])
        return self._policies.act(inputs, masks)

    def _step_and_read(self, action: Any) -> Any:
        *_, info = result = self._inner.step(action)
        if self._measures is not None:
            self._extras["measures"].append(self._measures(info))
        if self._masks is not None:
            self._masks.note_step([info], [False])
        return result

    def _end(self, ending: Ending, info: dict[str, Any]) -> Any:
        """Record the episode, take the next job, and return its first observation."""
        assert self._job is not None
        check_cost(cost := float(sum(self._extras.get("step_costs", ()))))
        length = len(self._rewards)
        steps = self._inputs[: length + 1].copy(), self._actions[:length].copy(), np.array(self._rewards)
        extras = {name: np.array(rows) for name, rows in self._extras.items()}
        episode = Episode(self._job.uid, *steps, self._return, ending, success_of(info), cost, **extras)
        self._extras.clear()
        if not self._leftover:
            self._finished.append(self.horizon.apply(episode))
            self._monitor_infos.append(info.get("episode"))
            self._backlog += episode.observations.size
            self._job = None
        self._rewards, self._return, self._leftover = [], 0.0, False
        observation, self.env.reset_infos[0] = self._inner.reset()
        if self._masks is not None:
            self._masks.note_reset()
        self._observation, self._inputs[0] = observation, observation if self._plain else self._encode(observation)
        check_finite(self._inputs[0], "observation")
        if ending == Ending.ABANDONED and not self._continuity.known:
            self._continuity.judge(0, length, episode.observations[0], episode.observations[-1], self._inputs[0])
            self._leftover = self._continuity.carries_on
        self.submit([])
        return observation

    def _batch(self, observation: Any) -> Any:
        return stack([observation], self._like)

    def _encode(self, observation: Any) -> np.ndarray:
        check_finite(batch := self._batch(observation), "observation")
        return self.actor.encode(batch)[0]
