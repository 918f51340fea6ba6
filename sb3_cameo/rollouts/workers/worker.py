"""What runs inside a worker, and the messages that it exchanges."""

import gc
import pickle
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import set_random_seed

from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts.costs import Cost
from sb3_cameo.rollouts.engine import runner_for
from sb3_cameo.rollouts.envs import as_vec_env
from sb3_cameo.rollouts.episodes import Episode, Job
from sb3_cameo.rollouts.horizon import Horizon
from sb3_cameo.rollouts.measures import Measured
from sb3_cameo.rollouts.normalization import Normalizer, with_frozen_copy
from sb3_cameo.rollouts.runner import LocalRunner

#: The message that closes a worker's env, and the reply of a worker that has lost its state.
NOTHING = b""


class Setup(NamedTuple):
    """What a worker needs once. The policy carries the weights that are not sampled."""

    factory: Callable[[], Any]
    policy: BasePolicy
    last_layer_only: bool
    cost: Cost | None
    measured: Measured
    normalizer: Normalizer | None


class Task(NamedTuple):
    """
    More jobs, and leave to take some steps. Episodes go on from one task to the next.

    :param n_steps: The steps allowed. A worker stops sooner if an env needs a job, unless ``scarce``.
    :param scarce: Whether there are no more jobs to be had
    :param summarise: A pickled function of a batch of episodes, if it has changed
    :param start: In the first task only, a pickled ``Setup`` and a seed
    """

    jobs: list[Job]
    n_steps: int
    scarce: bool
    horizon: Horizon
    summarise: bytes | None
    start: tuple[bytes, int] | None


class Failure(NamedTuple):
    """An exception in a worker: its traceback, and itself if it can be pickled."""

    text: str
    pickled: bytes | None

    @staticmethod
    def of(error: Exception) -> Failure:
        """Describe an exception."""
        text = "".join(traceback.format_exception(error))
        try:
            pickle.loads(pickled := cloudpickle.dumps(error))
        except Exception:
            return Failure(text, None)
        return Failure(text, pickled)

    def throw(self) -> NoReturn:
        """Raise the exception in this process, with the worker's traceback as its cause."""
        cause = RuntimeError(f"A worker failed:\n\n{self.text}")
        if self.pickled is None:
            raise cause
        raise pickle.loads(self.pickled) from cause


class Report(NamedTuple):
    """
    The outcome of a task: the steps taken, and a summary of each episode that ended.

    ``episode_infos`` and ``missing_keys`` are as in ``Runner``.
    """

    n_steps: int
    episodes: list[Any]
    horizon: Horizon | None
    failure: Failure | None = None
    episode_infos: Sequence[dict[str, Any] | None] = ()
    missing_keys: Collection[str] = ()


class Worker:
    """Owns some envs, and runs jobs on them. Messages are bytes, so every kind of host treats them alike."""

    def __init__(self) -> None:
        self._runner: LocalRunner | None = None
        self._n_unfinished = 0

    def serve(self, message: bytes) -> bytes:
        """Turn a pickled ``Task`` into a pickled ``Report``."""
        if message == NOTHING:
            if self._runner is not None:
                self._runner.env.close()
            return NOTHING
        task: Task = pickle.loads(message)
        try:
            if task.start is not None:
                self._runner = _start(pickle.loads(task.start[0]), task.start[1], task.horizon)
            if (runner := self._runner) is None:  # its start has failed, and it has said so
                return NOTHING
            if task.summarise is not None:
                self._summarise = pickle.loads(task.summarise)
            episodes, infos = self._run(runner, task)
            summaries = self._summarise(episodes)
            return pickle.dumps(Report(runner.count(), summaries, runner.horizon, None, infos, runner.missing_keys))
        except Exception as error:
            return pickle.dumps(
                Report(0 if self._runner is None else self._runner.count(), [], None, Failure.of(error))
            )

    def _run(self, runner: LocalRunner, task: Task) -> tuple[list[Episode], list[Any]]:
        runner.horizon.merge(task.horizon, decisive=True)
        runner.limit = runner.n_steps + task.n_steps
        jobs, episodes, infos = task.jobs, list[Episode](), list[Any]()
        self._n_unfinished += len(jobs)
        while len(episodes) < self._n_unfinished and runner.n_steps < runner.limit:
            if jobs or runner.needs_jobs:
                if not (jobs or runner.n_queued or task.scarce):
                    break
                runner.submit(jobs)
                jobs = []
            runner.advance()
            episodes += runner.collect()
            infos += runner.episode_infos
        self._n_unfinished -= len(episodes)
        return episodes, infos


def _start(setup: Setup, seed: int, horizon: Horizon) -> LocalRunner:
    th.set_num_threads(1)
    set_random_seed(seed)
    env = with_frozen_copy(as_vec_env(setup.factory), setup.normalizer)
    env.seed(seed)
    # The collector would otherwise walk through all of torch's objects, again and again.
    gc.freeze()
    actor = Actor(setup.policy, setup.last_layer_only)
    return runner_for(env, env.reset(), actor, horizon, setup.cost, setup.measured)
