"""What all ways of running jobs have in common."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts.continuity import Continuity
from sb3_cameo.rollouts.costs import Cost
from sb3_cameo.rollouts.envs import is_monitored
from sb3_cameo.rollouts.episodes import Ending, Episode, Job
from sb3_cameo.rollouts.horizon import Horizon
from sb3_cameo.rollouts.masking import MaskReader
from sb3_cameo.rollouts.measures import Measured, Measures
from sb3_cameo.rollouts.moving import GymNormalizers
from sb3_cameo.rollouts.signals import Signal
from sb3_cameo.rollouts.watch import Fingerprint

# Finished episodes are handed over early once they hold this many numbers.
MAX_BACKLOG = 2**23


class Runner(ABC):
    """
    Turns jobs into episodes. Call ``submit`` whenever ``needs_jobs``, then ``advance`` or ``step``, and ``collect``.

    :param width: The number of episodes that can be under way at once
    :param cost: A key of ``info``, or a function of it, to sum over each episode
    :param measured: What goes into each episode's ``measures``
    """

    def __init__(self, width: int, cost: Cost | None, measured: Measured):
        self.width, self.needs_jobs = width, True
        #: Env steps taken, and the count at which to stop. A vector step may overshoot it.
        self.n_steps = self._n_counted = 0
        self.limit: float = math.inf
        #: What ``collect`` makes of a batch of episodes: one item for each, with its ``uid``.
        self.summarise: Callable[[Sequence[Episode]], list[Any]] = list
        #: For each episode of the last ``collect``, what SB3 would put in ``ep_info_buffer``, or None.
        self.episode_infos: list[dict[str, Any] | None] = []
        #: The keys of the cost and the measures that no info held, up to the last ``collect``.
        self.missing_keys = {key for key in (cost, *(key for key, _ in measured)) if isinstance(key, str)}
        self._cost_key = cost if isinstance(cost, str) else None
        self._queue: deque[Job] = deque()

    @property
    def cost_missing(self) -> bool:
        """Whether the cost is one of ``missing_keys``."""
        return self._cost_key in self.missing_keys

    @property
    def n_queued(self) -> int:
        """Jobs that have not started."""
        return len(self._queue)

    @property
    def ready(self) -> bool:
        """Whether to go on stepping."""
        return not self.needs_jobs and self.n_steps < self.limit

    @abstractmethod
    def submit(self, jobs: Iterable[Job]) -> None:
        """Queue jobs."""

    @abstractmethod
    def step(self) -> dict[str, Any]:
        """Take one step, and return what SB3 callbacks expect to find."""

    @abstractmethod
    def collect(self) -> list[Any]:
        """Hand over the episodes finished since the last call."""

    @abstractmethod
    def pause(self, resuming: bool) -> None:
        """Stop for now. ``resuming`` says whether another call of ``learn()`` is likely to follow."""

    @abstractmethod
    def resume(self) -> bool:
        """Whether the episodes that were under way at ``pause`` can go on."""

    def present(self) -> tuple[Any, np.ndarray] | None:
        """The observations for the next step, and which of them start an episode; None if the envs are elsewhere."""
        return None

    def drain(self) -> None:  # noqa: B027
        """Wait for steps that are being taken elsewhere."""

    def close(self, gently: bool = True) -> None:  # noqa: B027
        """Release what the runner itself has started. Unless ``gently``, wait for nothing."""

    def count(self) -> int:
        """The env steps taken since the last call."""
        n_new, self._n_counted = self.n_steps - self._n_counted, self.n_steps
        return n_new

    def advance(self) -> None:
        """Step for as long as ``ready``."""
        while self.ready:
            self._step_unwatched()

    def run(self, jobs: Sequence[Job]) -> Iterator[list[Any]]:
        """Run just these jobs to their ends, and yield their episodes as they finish."""
        self.submit(jobs)
        n_left = len(jobs)
        while n_left:
            if self.needs_jobs:
                self.submit([])
            self._step_unwatched()
            n_left -= len(finished := self.collect())
            yield finished

    def _step_unwatched(self) -> None:
        """Take one step or more, with nobody watching."""
        self.step()


class LocalRunner(Runner):
    """
    Runs jobs in this process.

    :param env: The envs
    :param actor: The policy's layout, which also says where the env's action masks are
    :param horizon: The cap on episode length
    :param cost: As in ``Runner``; likewise ``measured``
    """

    def __init__(self, env: VecEnv, actor: Actor, horizon: Horizon, cost: Cost | None, measured: Measured):
        super().__init__(env.num_envs, cost, measured)
        self.env, self.actor, self.horizon = env, actor, horizon
        self._policies = actor.batch(env.num_envs)
        self._cost = None if cost is None else Signal(cost, "The cost")
        self._measures = Measures(measured) if measured else None
        self._masks = None if actor.mask_source is None else MaskReader(env, actor.mask_source)
        self._gym_normalizers, self._continuity = GymNormalizers(env), Continuity(env)
        self._monitored = is_monitored(env)
        # The episodes to hand over, any monitor's ``info["episode"]`` of each, and the numbers that they hold.
        self._finished: list[Episode] = []
        self._monitor_infos: list[dict[str, Any] | None] = []
        self._backlog = 0
        self._fingerprint: Fingerprint | None = None

    def collect(self) -> list[Any]:
        """Hand over the episodes finished since the last call."""
        finished, self._finished, self._backlog = self._finished, [], 0
        infos, self._monitor_infos = self._monitor_infos, []
        if finished:
            self._gym_normalizers.check_after_steps()
            if self._measures is not None:
                finished = self._measures.reduce(finished)
        self._monitored = self._monitored or any(infos)
        if not self._monitored:
            infos = [{"r": episode.total_reward, "l": len(episode.rewards)} for episode in finished]
        pairs = zip(finished, infos, strict=True)
        self.episode_infos = [None if episode.ending == Ending.ABANDONED else info for episode, info in pairs]
        if self.missing_keys:
            signals = [self._cost, *(self._measures.signals if self._measures else ())]
            self.missing_keys -= {signal.key for signal in signals if signal is not None and signal.seen}
        return self.summarise(finished)

    def pause(self, resuming: bool) -> None:
        """Note how the env was left."""
        self._fingerprint = Fingerprint(self.env)

    def resume(self) -> bool:
        """Whether nobody has used the env since ``pause``."""
        return self._fingerprint is not None and self._fingerprint.matches()


def check_finite(batch: Any, name: str) -> None:
    """Refuse an array, or a dict of arrays, that holds a NaN or infinite value."""
    if isinstance(batch, dict):
        for key, part in batch.items():
            check_finite(part, f"{name} (key {key!r})")
    elif batch.dtype.kind == "f":
        # The sum of squares is one quick call, but it can overflow where every value is finite.
        if math.isfinite(np.vdot(flat := batch.ravel("K"), flat)) or np.isfinite(flat).all():
            return
        value = flat[~np.isfinite(flat)][0]
        raise ValueError(
            f"The env returned {'a NaN' if np.isnan(value) else 'an infinite'} {name}. "
            "What was learned so far is intact, and can be sampled and saved."
        )
