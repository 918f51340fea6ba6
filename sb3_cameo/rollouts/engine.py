"""Runs a different policy in each env of a VecEnv."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts.autoreset import ResetSteps
from sb3_cameo.rollouts.costs import Cost, check_cost
from sb3_cameo.rollouts.cutting import Cutter, can_reset_one
from sb3_cameo.rollouts.envs import SingleVecEnv
from sb3_cameo.rollouts.episodes import Ending, Job
from sb3_cameo.rollouts.horizon import Horizon
from sb3_cameo.rollouts.infos import mean_of, stack, success_of, take
from sb3_cameo.rollouts.logs import Closed, Logs
from sb3_cameo.rollouts.measures import Measured
from sb3_cameo.rollouts.moving import VecNormalizers
from sb3_cameo.rollouts.runner import MAX_BACKLOG, LocalRunner, check_finite
from sb3_cameo.rollouts.single import SingleRunner
from sb3_cameo.rollouts.stacks import base_of
from sb3_cameo.rollouts.vector import GymVecEnv

IDLE = -1
# Steps between checks of the floors.
REVIEW_INTERVAL = 8


def runner_for(
    env: VecEnv, observations: Any, actor: Actor, horizon: Horizon, cost: Cost | None = None, measured: Measured = ()
) -> LocalRunner:
    """The quickest way to run jobs on ``env`` in this process. The arguments are those of ``VectorRunner``."""
    alone = type(env) in (DummyVecEnv, SingleVecEnv) and env.num_envs == 1 and can_reset_one(env)
    return (SingleRunner if alone else VectorRunner)(env, observations, actor, horizon, cost, measured)  # type: ignore[arg-type]


class VectorRunner(LocalRunner):
    """
    Steps all envs through one batched forward pass. An env takes the next job the moment its episode ends.

    :param observations: What ``env.reset()`` has just returned. The other arguments are those of ``LocalRunner``.
    """

    def __init__(
        self, env: VecEnv, observations: Any, actor: Actor, horizon: Horizon, cost: Cost | None, measured: Measured
    ):
        super().__init__(env, actor, horizon, cost, measured)
        self._normalizers = VecNormalizers(env)
        self._vector = base if isinstance(base := base_of(env), GymVecEnv) else None
        self._reset_steps = None if self._vector is None or self._vector is env else ResetSteps(env, self._vector)
        self._cut = Cutter(env).step if can_reset_one(env) else None

        n_envs = env.num_envs
        self._uids = np.full(n_envs, IDLE)
        self._floors = np.full(n_envs, -np.inf)
        self._returns = np.zeros(n_envs)
        self._costs = np.zeros(n_envs)
        self._no_successes = np.full(n_envs, math.nan)
        # The row of the logs that is written next, and the one at which each env's episode starts.
        self._now = self._review_at = 0
        self._starts = np.zeros(n_envs, int)
        # Envs at the start of an episode with no job, and whether they must wait for a reset of all envs.
        self._free: list[int] = []
        self._draining = False
        # Vector steps taken, and the count at which each env's episode began, with a job or without.
        self._clock, self._began = 0, np.zeros(n_envs, int)
        self._inputs: np.ndarray
        self._begin(observations)
        extras: dict[str, np.ndarray] = {"measures": np.zeros((n_envs, len(measured)))} if measured else {}
        if cost is not None:
            extras["step_costs"] = np.zeros(n_envs)
        if self._masks is not None:
            extras["masks"] = self._masks.read()
        self._logs = Logs(self._inputs, self._policies.act(self._inputs, extras.get("masks")), **extras)

    def submit(self, jobs: Iterable[Job]) -> None:
        """Queue jobs."""
        self._queue.extend(jobs)
        self._assign()
        self.needs_jobs = False
        if self._free:
            self._review_at = self._now

    def collect(self) -> list[Any]:
        """Hand over the episodes finished since the last call."""
        self._extract()
        return super().collect()

    def present(self) -> tuple[Any, np.ndarray]:
        """The observations for the next step, and which of them start an episode."""
        return self._observations, self._began == self._clock

    def step(self) -> dict[str, Any]:
        """Step every env once, and return what SB3 callbacks expect to find."""
        cuts = self._review() if self._now >= self._review_at else None
        logs, now = self._logs, self._now
        logs.inputs[now] = self._inputs
        masks = None
        if self._masks is not None:
            logs.extras["masks"][now] = masks = self._masks.read()
        logs.actions[now] = actions = self._policies.act(self._inputs, masks)
        n_steps = self.width if self._vector is None else self.width - self._vector.n_resting
        if self._normalizers.wrappers:
            new_obs, rewards, dones, infos = self._normalizers.step(self._step_envs, actions, cuts)
        else:
            new_obs, rewards, dones, infos = self._step_envs(actions, cuts)
        self.n_steps += n_steps

        logs.rewards[now] = rewards = np.asarray(rewards)
        self._now, self._clock, dones = now + 1, self._clock + 1, np.asarray(dones)
        self._returns += rewards
        check_finite(rewards, "reward")
        self._observe(new_obs)
        if self._cost is not None:
            logs.extras["step_costs"][now] = costs = self._cost.of_each(infos)
            self._costs += costs
        if self._measures is not None:
            logs.extras["measures"][now] = self._measures.of_each(infos)
        if self._masks is not None:
            self._masks.note_step(infos, dones)
        if len(ended := dones.nonzero()[0]):
            self._end(ended, new_obs, infos)
        if self._cut is None and self._now >= self._review_at:
            self._cap_without_cutting()
        return {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}

    def _step_envs(self, actions: np.ndarray, cuts: list[int] | None) -> Any:
        step = partial(self._cut, cuts=cuts) if cuts and self._cut else self.env.step
        return step(actions) if self._reset_steps is None else self._reset_steps.step(step, actions)

    def _observe(self, observations: Any) -> None:
        # A normaliser would clip an infinite value.
        for wrapper in self._normalizers.wrappers:
            check_finite(wrapper.old_obs, "observation")
        check_finite(observations, "observation")
        self._observations, self._inputs = observations, self.actor.encode(observations)

    def _begin(self, observations: Any) -> None:
        self._normalizers.repair()
        self._observe(observations)
        if self._masks is not None:
            self._masks.note_reset()
        self._began[:] = self._clock
        self._starts[:] = self._now
        self._free, self._draining = list(range(self.width)), False

    def _assign(self) -> None:
        if self._draining and (self._uids == IDLE).all():
            self._begin(self.env.reset())
        free, queue = self._free, self._queue
        if free and queue and not self._draining:
            for _ in range(min(len(free), len(queue))):
                index = free.pop()
                self._uids[index], weights, self._floors[index] = queue.popleft()
                self._returns[index] = self._costs[index] = 0
                self._policies.set(index, weights)
            self._review_at = int(min(self._review_at, self._now + self.horizon.cap - 1))
        self.needs_jobs = (bool(free) and not self._draining) or self._backlog > MAX_BACKLOG

    def _review(self) -> list[int]:
        """Make room in the logs, and return the envs whose episodes must end with the coming step."""
        # An env that found no job leaves the start of its episode: it is free again when that ends.
        self._free = []
        idle = self._uids == IDLE
        self._starts[idle] = self._now
        if self._now + REVIEW_INTERVAL > len(self._logs.rewards):
            self._extract()
            oldest = min(int(self._starts.min()), self._now)
            self._logs.keep(oldest, self._now)
            self._now, self._starts = self._now - oldest, self._starts - oldest
        ages, cap = self._now - self._starts, self.horizon.cap
        self._review_at = self._now + int(max(1, min(REVIEW_INTERVAL, cap - ages.max() - 1)))
        if self._cut is None:
            return []
        if self._continuity.carries_on:
            return (np.where(idle, self._clock - self._began, ages) >= cap - 1).nonzero()[0].tolist()
        hopeless = (self._returns < self._floors) & (ages > 0)
        return ((ages >= cap - 1) | hopeless | idle).nonzero()[0].tolist()

    def _cap_without_cutting(self) -> None:
        """Close episodes at the cap, let the others finish, then reset every env."""
        busy = self._uids != IDLE
        if len(capped := (busy & (self._now - self._starts >= self.horizon.cap)).nonzero()[0]):
            endings = np.full(len(capped), Ending.CAPPED)
            self._close(capped, self._inputs[capped], endings, self._no_successes[: len(capped)])
            self._monitor_infos += [None] * len(capped)
            self._draining = True
        waiting = self._continuity.carries_on and self._clock - self._began.max() < self.horizon.cap
        self._draining |= not self._free and not busy.any() and not waiting
        if self._draining:
            self._assign()

    def _end(self, ended: np.ndarray, observations: Any, infos: Any) -> None:
        """Close the episodes of those envs that had a job, and give all of them the next."""
        if self._vector is self.env:
            last, truncated, cut = infos.last, infos.truncated[ended], infos.cut
            successes = self._no_successes[: len(ended)]
            if infos.may_hold("is_success"):
                successes = infos.column("is_success", math.nan, mean_of)[ended]
        else:
            last, truncated, cut, successes = _read([infos[index] for index in ended.tolist()], observations)
        closing = free = ended
        cut_off = ended[cut]
        if IDLE in (uids := self._uids[ended]).tolist():
            busy = (uids != IDLE).nonzero()[0]
            closing, truncated, cut, successes = ended[busy], truncated[busy], cut[busy], successes[busy]
            last = None if last is None else take(last, busy)
        if len(closing):
            endings = truncated.astype(int)
            if True in cut.tolist():
                capped = self._now - self._starts[closing[cut]] >= self.horizon.cap
                endings[cut] = np.where(capped, Ending.CAPPED, Ending.ABANDONED)
            if last is None:
                last = self._logs.inputs[self._now - 1, closing]
            else:
                check_finite(last, "observation")
                last = self.actor.encode(last)
            self._monitor_infos += self._monitor_infos_of(infos, closing.tolist())
            if not self._continuity.known and Ending.ABANDONED in endings.tolist():
                index = int(closing[row := endings.tolist().index(Ending.ABANDONED)])
                start = self._starts[index]
                first, following = self._logs.inputs[start, index], self._inputs[index]
                self._continuity.judge(index, self._now - start, first, last[row], following)
                if self._continuity.carries_on:
                    # What is left of these games is played out with no job.
                    free = np.setdiff1d(ended, cut_off)
            self._close(closing, last, endings, successes)
        self._began[ended] = self._clock
        self._starts[ended] = self._now if self._vector is None else self._now + self._vector.resting[ended]
        self._free = list(dict.fromkeys(self._free + free.tolist()))
        self._assign()

    def _monitor_infos_of(self, infos: Any, envs: list[int]) -> list[dict[str, Any] | None]:
        if self._vector is not self.env:
            return [infos[index].get("episode") for index in envs]
        if infos.may_hold("episode"):
            return [infos.own(index).get("episode") for index in envs]
        return [None] * len(envs)

    def _close(self, envs: np.ndarray, last: np.ndarray, endings: np.ndarray, successes: np.ndarray) -> None:
        starts, costs = self._starts[envs], self._costs[envs]
        if self._cost is not None:
            check_cost(costs.sum())
        lengths = self._now - starts
        self._logs.closed.append(
            Closed(envs, starts, lengths, last, self._uids[envs], self._returns[envs], endings, successes, costs)
        )
        self._uids[envs] = IDLE
        self._backlog += sum(lengths.tolist()) * (last.size // len(last))
        # The horizon must see such an episode at once, since it may lower the cap.
        if Ending.CAPPED in endings.tolist():
            self._extract()

    def _extract(self) -> None:
        self._finished += map(self.horizon.apply, self._logs.extract())


def _read(infos: list[dict[str, Any]], like: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """For each ending: its last observation if given, whether it was truncated, whether it was cut, and its success."""
    last = [info.get("terminal_observation") for info in infos]
    flags = np.array([(info.get("TimeLimit.truncated"), info.get("cameo.cut")) for info in infos], bool)
    batch = None if any(row is None for row in last) else stack(last, like)
    return batch, flags[:, 0], flags[:, 1], np.array([success_of(info) for info in infos])
