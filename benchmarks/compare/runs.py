"""One run of one method, and the cache that lets runs be resumed and shared out."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch as th
from filelock import FileLock, Timeout

from benchmarks import zoo
from benchmarks.compare import ours, qd_settings, sb3
from benchmarks.compare.recorder import BudgetSpent, Recorder
from benchmarks.holdout import HOLDOUT, SPARE
from benchmarks.tasks import TASKS
from benchmarks.version import SOURCE, digest

MAIN = (
    "CartPole-v1",
    "Acrobot-v1",
    "CliffWalking-v1-100",
    "MountainCar-v0",
    "FrozenLake-v1-exact",
    "FrozenLake8x8-v1",
)
ALL_TASKS = {name: TASKS[name] for name in MAIN} | HOLDOUT | SPARE
#: This method trains PPO only until it first solves, and scores it more often than "ppo" does.
PPO_FIRST, PPO_FIRST_TASKS = "ppo-first", MAIN[:2]
PEERS = (*qd_settings.METHODS, *sb3.ALGOS)
COMPARED = (*ours.SETTINGS, *PEERS)
METHODS = (*COMPARED, PPO_FIRST)


def folder() -> Path:
    """Where runs are kept."""
    return zoo.CACHE / "compare"


@dataclass(frozen=True)
class Run:
    """
    What to run.

    :param method: One of ``METHODS``
    :param task: A key of ``ALL_TASKS``
    :param budget: Env steps
    :param env: The kind of env object, a key of ``ours.WIDTHS``. Peers take only plain ones.
    :param width: Number of envs. SB3's peers take the Zoo's number.
    """

    method: str
    task: str
    seed: int
    budget: int
    env: str = "plain"
    width: int = ours.WIDTHS["plain"]

    @property
    def path(self) -> Path:
        """The run's file."""
        return folder() / f"{self.method}_{self.task}_{self.budget}_{self.env}{self.width}_seed{self.seed}.json"

    @property
    def on_default_env(self) -> bool:
        """Whether it has the env object on which methods are compared."""
        return (self.env, self.width) == (Run.env, Run.width)

    @property
    def version(self) -> str:
        """What a cached run must have been made from, if it is to be reused."""
        if self.method in ours.SETTINGS:
            return SOURCE
        if self.method in qd_settings.METHODS:
            return digest(repr(qd_settings.TUNED[self.task][self.method]).encode())
        return ""

    def measure(self) -> dict[str, Any]:
        """Run it, and return its ``curve`` and its ``first`` solving policy, as ``Recorder`` has them."""
        th.set_num_threads(1)
        task = ALL_TASKS[self.task]
        if self.method == PPO_FIRST:
            cost = zoo.time_to_solve("ppo", task, self.seed)
            return {"curve": [], "first": asdict(cost) if cost.solved else None}
        recorder = Recorder(task, self.budget, self.width)
        envs = ours.make_envs(task, self.env, self.width, self.seed)
        with suppress(BudgetSpent):
            if self.method in ours.SETTINGS:
                ours.run(self.method, envs, self.seed, recorder)
            elif self.method in sb3.ALGOS:
                sb3.run(self.method, self.seed, recorder)
            else:
                from benchmarks.compare import qd  # only this needs pyribs

                qd.run(self.method, qd_settings.TUNED[self.task][self.method], envs.envs, self.seed, recorder)
        envs.close()
        return {"curve": recorder.curve, "first": recorder.first}

    def fill_cache(self) -> dict[str, Any] | None:
        """Run it and return the record, unless that is cached or another process is at it."""
        folder().mkdir(parents=True, exist_ok=True)
        # The system frees this lock when its holder dies, however it dies.
        with suppress(Timeout), FileLock(self.path.with_suffix(".lock"), timeout=0):
            if not self.path.exists() or json.loads(self.path.read_text())["version"] != self.version:
                record = {"run": asdict(self), "version": self.version} | self.measure()
                zoo.write_record(self.path, record)
                return record
        return None


def cached() -> dict[Run, dict[str, Any]]:
    """Every finished run's record."""
    records = (json.loads(path.read_text()) for path in sorted(folder().glob("*.json")))
    return {Run(**record["run"]): record for record in records}
