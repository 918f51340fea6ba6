"""Runs a different policy in each env of a VecEnv."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts.cutting import Cutter, can_reset_one
from sb3_cameo.rollouts.episodes import Ending, Episode, Job
from sb3_cameo.rollouts.horizon import Horizon

Cost = str | Callable[[dict[str, Any]], float]
IDLE = -1
# Steps between checks of the floors.
REVIEW_INTERVAL = 8
# Finished episodes are handed over early once they hold this many numbers.
MAX_BACKLOG = 2**23


class Rollouts:
    """
    Steps all envs through one batched forward pass. An env takes the next job the moment its episode ends.

    Call ``submit`` whenever ``hungry`` is true, then ``step``, and ``collect`` at any time.

    :param env: The envs
    :param observations: What their ``reset`` has just returned
    :param actor: The policy's layout
    :param horizon: The cap on episode length
    :param cost: A key of ``info``, or a function of it, to sum over each episode
    """

    def __init__(self, env: VecEnv, observations: Any, actor: Actor, horizon: Horizon, cost: Cost | None = None):
        self.env, self.actor, self.horizon = env, actor, horizon
        self.width = n_envs = env.num_envs
        self.hungry = True
        self._cost = (lambda info: info.get(cost, 0)) if isinstance(cost, str) else cost
        self._normalizer = unwrap_vec_normalize(env)
        self._cut = Cutter(env).step if can_reset_one(env) else None
        self._queue: deque[Job] = deque()
        self._finished: list[Episode] = []
        self._backlog = 0

        self._weights = np.zeros((n_envs, actor.n_weights), np.float32)
        self._forward = actor.bind(self._weights)
        self._tickets = np.full(n_envs, IDLE)
        self._floors = np.full(n_envs, -np.inf)
        self._starts = np.zeros(n_envs, int)
        self._returns = np.zeros(n_envs)
        self._costs = np.zeros(n_envs)
        # Envs at the start of an episode with no job, and whether they must wait for a reset of all envs.
        self._free: list[int] = []
        self._draining = False

        inputs = self._begin(observations)
        actions = actor.decode(self._forward(inputs[:, None])[:, 0])
        # Time-major logs of the episodes under way. Row `_now` is the next to be written.
        self._logs = [np.zeros((64, *like.shape), like.dtype) for like in (inputs, actions, self._returns)]
        self._now = self._review_at = 0

    def submit(self, jobs: Iterable[Job]) -> None:
        """Queue jobs."""
        self._queue.extend(jobs)
        self._assign()
        self.hungry = False
        if self._free:
            self._review_at = self._now

    def collect(self) -> list[Episode]:
        """Hand over the episodes finished since the last call."""
        finished, self._finished, self._backlog = self._finished, [], 0
        return finished

    @property
    def n_queued(self) -> int:
        """Jobs that have not started."""
        return len(self._queue)

    def run(self, jobs: Sequence[Job]) -> Iterator[list[Episode]]:
        """Run just these jobs to their ends. After each step, yield the episodes that it finished."""
        self.submit(jobs)
        n_left = len(jobs)
        while n_left:
            if self.hungry:
                self.submit([])
            self.digest(self.step())
            n_left -= len(finished := self.collect())
            yield finished

    def step(self) -> dict[str, Any]:
        """Step every env once, and return what SB3 callbacks expect to find. Follow it with ``digest``."""
        cuts = self._review() if self._now >= self._review_at else None
        actions = self.actor.decode(self._forward(self._inputs[:, None])[:, 0])
        observation_log, action_log, _ = self._logs
        observation_log[self._now], action_log[self._now] = self._inputs, actions
        new_obs, rewards, dones, infos = self._cut(actions, cuts) if cuts and self._cut else self.env.step(actions)
        return {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}

    def digest(self, step: dict[str, Any]) -> None:
        """Take in the result of ``step``. The two are apart so that a step with a bad result is still counted."""
        rewards = step["rewards"] if self._normalizer is None else self._normalizer.old_reward
        self._logs[2][self._now] = rewards
        self._now += 1
        self._returns += rewards
        if not math.isfinite(self._returns.dot(self._returns)):
            _check_finite(rewards, "reward")
        self._inputs = self._encode(step["new_obs"])
        infos = step["infos"]
        if self._cost is not None:
            self._costs += [self._cost(info) for info in infos]
        ended = step["dones"].nonzero()[0]
        if len(ended):
            for index in ended.tolist():
                self._end(index, infos[index])
            self._assign()
        if self._cut is None and self._now >= self._review_at:
            self._cap_without_cutting()

    def _encode(self, observations: Any) -> np.ndarray:
        _check_finite(observations if self._normalizer is None else self._normalizer.old_obs, "observation")
        return self.actor.encode(observations)

    def _begin(self, observations: Any) -> np.ndarray:
        self._inputs = self._encode(observations)
        self._free, self._draining = list(range(self.width)), False
        return self._inputs

    def _assign(self) -> None:
        if self._draining and (self._tickets == IDLE).all():
            self._begin(self.env.reset())
        while self._free and self._queue and not self._draining:
            index = self._free.pop()
            self._tickets[index], self._weights[index], self._floors[index] = self._queue.popleft()
            self._starts[index], self._returns[index], self._costs[index] = self._now, 0, 0
            self._review_at = int(min(self._review_at, self._now + self.horizon.cap - 1))
        self.hungry = (bool(self._free) and not self._draining) or self._backlog > MAX_BACKLOG

    def _review(self) -> list[int]:
        """Make room in the logs, and return the envs whose episodes must end with the coming step."""
        # An env that found no job has left the start of its episode: it is free again when that ends.
        self._free = []
        idle = self._tickets == IDLE
        self._starts[idle] = self._now
        if self._now + REVIEW_INTERVAL > len(self._logs[0]):
            oldest = int(self._starts.min())
            kept = self._now - oldest
            for position, log in enumerate(self._logs):
                self._logs[position] = np.empty((2 * kept + 64, *log.shape[1:]), log.dtype)
                self._logs[position][:kept] = log[oldest : self._now]
            self._now, self._starts = kept, self._starts - oldest
        left = self.horizon.cap - (self._now - self._starts)
        self._review_at = self._now + int(max(1, min(REVIEW_INTERVAL, left.min() - 1)))
        return ((left <= 1) | (self._returns < self._floors) | idle).nonzero()[0].tolist()

    def _cap_without_cutting(self) -> None:
        """Close episodes at the cap, let the others finish, then reset every env."""
        for index in np.flatnonzero((self._now - self._starts >= self.horizon.cap) & (self._tickets != IDLE)).tolist():
            self._record(index, self._inputs[index], Ending.CAPPED, math.nan)
            self._draining = True
        self._draining |= not self._free and bool((self._tickets == IDLE).all())
        if self._draining:
            self._assign()

    def _end(self, index: int, info: dict[str, Any]) -> None:
        if index not in self._free:
            self._free.append(index)
        if self._tickets[index] == IDLE:
            return
        if not info.get("cameo.cut"):
            ending = Ending.TRUNCATED if info.get("TimeLimit.truncated") else Ending.TERMINATED
        else:
            ending = Ending.CAPPED if self._now - self._starts[index] >= self.horizon.cap else Ending.ABANDONED
        if (last := info.get("terminal_observation")) is None:
            last = self._logs[0][self._now - 1, index]
        else:
            last = {k: np.array(v)[None] for k, v in last.items()} if isinstance(last, dict) else np.array(last)[None]
            _check_finite(last, "observation")
            last = self.actor.encode(last)[0]
        success = info.get("is_success")
        self._record(index, last, ending, math.nan if success is None else float(success))

    def _record(self, index: int, last: np.ndarray, ending: Ending, success: float) -> None:
        observations, actions, rewards = (log[self._starts[index] : self._now, index] for log in self._logs)
        observations = np.concatenate([observations, np.asarray(last, observations.dtype)[None]])
        total, cost = float(self._returns[index]), float(self._costs[index])
        if not math.isfinite(cost):
            raise ValueError("The cost signal was NaN or infinite.")
        episode = Episode(
            int(self._tickets[index]), observations, actions.copy(), rewards.copy(), total, ending, success, cost
        )
        self._tickets[index] = IDLE
        self._finished.append(self.horizon.apply(episode))
        self._backlog += observations.size


def _check_finite(batch: Any, name: str) -> None:
    if isinstance(batch, dict):
        for key, part in batch.items():
            _check_finite(part, f"{name} (key {key!r})")
    elif batch.dtype.kind == "f" and np.count_nonzero(np.isfinite(batch)) < batch.size:
        value = batch[~np.isfinite(batch)][0]
        raise ValueError(
            f"The env returned {'a NaN' if np.isnan(value) else 'an infinite'} {name}. "
            "What was learned so far is intact, and can be sampled and saved."
        )
