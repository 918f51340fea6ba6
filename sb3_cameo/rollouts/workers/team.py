"""Shares jobs among workers, and gathers their reports."""

import math
import pickle
import threading
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts.costs import Cost
from sb3_cameo.rollouts.envs import FACTORIES
from sb3_cameo.rollouts.episodes import Ending, Job
from sb3_cameo.rollouts.horizon import Horizon
from sb3_cameo.rollouts.measures import Measured
from sb3_cameo.rollouts.normalization import normalizer_of
from sb3_cameo.rollouts.runner import Runner
from sb3_cameo.rollouts.workers.hosts import Host, ProcessHost, RayHost, WorkerDied, check_room, ray_cluster
from sb3_cameo.rollouts.workers.worker import NOTHING, Report, Setup, Task

# A task is this many env steps, or this many steps of each of the worker's envs if that is more.
TASK_STEPS, TASK_VECTOR_STEPS = 500, 32
# Tasks in flight for each worker: it runs the second while the first is judged.
DEPTH = 2
# A worker holds jobs for this many tasks, since episodes may be shorter than expected; but no more than so many.
STOCK, MAX_STOCK = DEPTH + 0.5, 128
# A job may lose this many workers.
MAX_LOSSES = 3
# Seconds for which idle workers wait for another `learn()`, and for which an env may take to close.
LINGER, CLOSING_TIME = 30.0, 10.0


def factory_of(env: VecEnv) -> Callable[[], Any]:
    """The function that made ``env``, for workers to make their own."""
    if env not in FACTORIES:
        raise ValueError(
            "With n_workers each worker makes its own env, so a live env cannot be used. Pass an env id, or a "
            "function that makes the env, such as `lambda: gym.make(...)`; or set n_workers=0."
        )
    return FACTORIES[env]


@dataclass(eq=False)
class Slot:
    """
    A worker's place, which outlasts its process.

    :param jobs: For each uid, the jobs that it was dealt and has not finished
    :param unsent: Those that go with its next task
    :param summarise: The function that it was last sent
    """

    host: Host | None = None
    jobs: dict[int, list[Job]] = field(default_factory=dict)
    n_jobs: int = 0
    unsent: list[Job] = field(default_factory=list)
    summarise: Any = None


class PendingTask(NamedTuple):
    """A task that has not been reported on, and the most steps that it can take."""

    slot: Slot
    receipt: Any
    most: int


class WorkerPool(Runner):
    """
    Runs jobs in ``n_workers`` processes, or in Ray actors if Ray is initialised. A ``step`` is one worker's report.

    Tasks are measured in env steps, and reports are read in the order of their tasks, so timing changes no result.

    :param env: An env like the workers' own, from an id or a factory. It is not stepped.
    :param actor: As in ``VectorRunner``; likewise ``horizon``, ``cost`` and ``measured``
    :param seed: The first env's seed
    """

    def __init__(
        self,
        env: VecEnv,
        actor: Actor,
        horizon: Horizon,
        cost: Cost | None,
        measured: Measured,
        n_workers: int,
        seed: int,
    ):
        normalizer = normalizer_of(env)
        if normalizer is not None and normalizer.wrapper.training:
            raise ValueError(
                "Workers cannot share the moving statistics of a VecNormalize. Remove it, since CAMEO standardises "
                "observations itself, or load fixed statistics and set training=False."
            )
        check_room(n_workers)
        policy = actor.export(actor.read()).cpu()
        self._setup = _pack(Setup(factory_of(env), policy, actor.last_layer_only, cost, measured, normalizer))
        self._horizon, self._seed, self._n_envs, self._cluster = horizon, seed, env.num_envs, ray_cluster()
        self._task_steps = max(TASK_STEPS, TASK_VECTOR_STEPS * env.num_envs)
        self._slots = [Slot() for _ in range(n_workers)]
        # A slot is here once for each task that it has room for.
        self._turns = deque(self._slots * DEPTH)
        self._pending: deque[PendingTask] = deque()
        self._finished: list[Any] = []
        self._infos: list[dict[str, Any] | None] = []
        self._losses = Counter[int]()
        # The jobs that each worker should hold, and the recent steps and episodes from which that follows.
        self._stock, self._recent = self._n_envs + DEPTH, np.zeros(2)
        self._lock, self._closed = threading.RLock(), False
        self._timer: threading.Timer | None = None
        super().__init__(n_workers * self._stock, cost, measured)

    def submit(self, jobs: Iterable[Job]) -> None:
        """Queue jobs."""
        self._queue.extend(jobs)
        self._deal()
        self.needs_jobs = False

    def collect(self) -> list[Any]:
        """Hand over the summaries received since the last call."""
        finished, self._finished = self._finished, []
        self.episode_infos, self._infos = self._infos, []
        return finished

    def step(self) -> dict[str, Any]:
        """Wait for one report, and describe the episodes in it as SB3 callbacks expect."""
        episodes = self._step_unwatched()
        infos = list(map(_info, episodes, self._infos[len(self._infos) - len(episodes) :], strict=True))
        return {"dones": np.ones(len(episodes), bool), "infos": infos}

    def _step_unwatched(self) -> Any:
        self._dispatch()
        episodes = self._receive() if self._pending else []
        self.needs_jobs = self._deal()
        if not self.needs_jobs:
            self._dispatch()
        return episodes

    def drain(self) -> None:
        """Wait for the tasks in pending."""
        while self._pending:
            self._receive()
        self.needs_jobs = self._deal()

    def pause(self, resuming: bool) -> None:
        """End the workers, unless more work is likely to follow: they then wait ``LINGER`` seconds for it."""
        if not resuming:
            return self.close()
        self._timer = timer = threading.Timer(LINGER, lambda: self._expire(timer))
        timer.daemon = True
        timer.start()

    def resume(self) -> bool:
        """Whether the workers are still there."""
        self._cancel_timer()
        return not self._closed and self._cluster == ray_cluster()

    def close(self, gently: bool = True) -> None:
        """End the workers. If ``gently``, they first finish their tasks and close their envs."""
        with self._lock:
            self._cancel_timer()
            try:
                if gently and self._cluster == ray_cluster():
                    self.drain()
                    hosts = [slot.host for slot in self._slots if slot.host is not None]
                    for host, receipt in [(host, host.send(NOTHING)) for host in hosts]:
                        with suppress(WorkerDied):
                            host.receive(receipt, CLOSING_TIME)
            finally:
                self._closed = True
                self._pending.clear()
                for slot in self._slots:
                    _dismiss(slot)

    def _expire(self, timer: threading.Timer) -> None:
        with self._lock:
            if self._timer is timer:
                self.close()

    def _cancel_timer(self) -> None:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            self._timer = None

    def _deal(self) -> bool:
        """Share queued jobs evenly among the workers that are short of them, and tell whether any still is."""
        short = self._slots
        while (short := [slot for slot in short if slot.n_jobs < self._stock]) and self._queue:
            short.sort(key=lambda slot: slot.n_jobs)
            for slot in [slot for slot in short if slot.n_jobs == short[0].n_jobs][: len(self._queue)]:
                slot.unsent.append(job := self._queue.popleft())
                slot.jobs.setdefault(job.uid, []).append(job)
                slot.n_jobs += 1
        return bool(short)

    def _dispatch(self) -> None:
        """Send a task to each worker that has room for one and something to do, as far as the budget allows."""
        left = self.limit - self.n_steps - sum(pending.most for pending in self._pending)
        for _ in range(len(self._turns)):
            if left <= 0:
                return
            if not (slot := self._turns.popleft()).n_jobs:
                self._turns.append(slot)
                continue
            start = summarise = None
            if slot.host is None:
                slot.host, start = ProcessHost() if self._cluster is None else RayHost(), (self._setup, self._seed)
                self._seed += self._n_envs
            if slot.summarise is not self.summarise:
                slot.summarise, summarise = self.summarise, _pack(self.summarise)
            n_steps, scarce = int(min(self._task_steps, left)), not slot.unsent and slot.n_jobs < self._stock
            task, slot.unsent = Task(slot.unsent, n_steps, scarce, self._horizon, summarise, start), []
            self._pending.append(PendingTask(slot, slot.host.send(pickle.dumps(task)), n_steps + self._n_envs - 1))
            left -= self._pending[-1].most

    def _receive(self) -> list[Any]:
        """Read the report of the oldest task, and return its episodes."""
        slot, receipt, _ = self._pending.popleft()
        self._turns.append(slot)
        assert slot.host is not None
        try:
            reply = slot.host.receive(receipt)
        except WorkerDied as error:
            self._replace(slot, error)
            return []
        report: Report = pickle.loads(reply)
        self.n_steps += report.n_steps
        if report.failure is not None:
            report.failure.throw()
        assert report.horizon is not None
        self._horizon.merge(report.horizon)
        for episode in report.episodes:
            slot.jobs[episode.uid].pop()
            if not slot.jobs[episode.uid]:
                del slot.jobs[episode.uid]
        slot.n_jobs -= len(report.episodes)
        self._finished += report.episodes
        self._infos += report.episode_infos
        self.missing_keys.intersection_update(report.missing_keys)
        self._restock(report)
        return report.episodes

    def _restock(self, report: Report) -> None:
        self._recent = 0.8 * self._recent + (report.n_steps, len(report.episodes))
        steps, episodes = self._recent.tolist()
        spare = math.ceil(STOCK * self._task_steps * episodes / max(steps, 1))
        self._stock = self._n_envs + min(max(spare, 1), MAX_STOCK + DEPTH * self._n_envs)
        self.width = len(self._slots) * self._stock

    def _replace(self, slot: Slot, error: WorkerDied) -> None:
        """Queue a dead worker's jobs again. Its successor starts with its next task."""
        _dismiss(slot)
        self._losses.update(slot.jobs.keys())
        if any(self._losses[uid] > MAX_LOSSES for uid in slot.jobs):
            raise RuntimeError(
                f"Workers died {MAX_LOSSES + 1} times with the same job. The env may be crashing, or running out of "
                "memory: try n_workers=0 to see why. What was learned so far is intact, and can be sampled and saved."
            ) from error
        warnings.warn(f"A worker died, and another will run its unfinished episodes. {error}", stacklevel=2)
        self._turns.extend(slot for pending in self._pending if pending.slot is slot)
        self._pending = deque(pending for pending in self._pending if pending.slot is not slot)
        self._queue.extendleft(reversed([job for jobs in slot.jobs.values() for job in jobs]))
        vars(slot).update(vars(Slot()))


def _dismiss(slot: Slot) -> None:
    if slot.host is not None:
        slot.host.kill()
        slot.host = None


def _pack(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            f"The env factory, cost and behaviour are sent to the workers, and one cannot be pickled: {error}. "
            "Open files, connections and simulators inside the factory."
        ) from error


def _info(summary: Any, episode: dict[str, Any] | None) -> dict[str, Any]:
    info: dict[str, Any] = {"TimeLimit.truncated": summary.ending != Ending.TERMINATED}
    if summary.ending >= Ending.CAPPED:
        info |= {"cameo.cut": True, "episode": {"r": summary.total_reward, "l": summary.length}}
    if episode is not None:
        info["episode"] = episode
    if not math.isnan(summary.success):
        info["is_success"] = bool(summary.success)
    return info
