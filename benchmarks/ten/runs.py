"""One run of one method, and the cache of what the scorer saw of it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks import zoo
from benchmarks.scoring import assess, run_episodes
from benchmarks.tasks import Task
from benchmarks.ten import ours
from benchmarks.ten.cases import CASES
from benchmarks.ten.spread import halves
from benchmarks.version import SOURCE

PPO, SEEDS = "ppo", (0, 1, 2)
#: PPO's records take hours to make, and do not depend on this package, so they are kept with the source.
BASELINES = Path(__file__).with_name("baselines")
Record = dict[str, Any]


def observe(policy: PolicyPredictor, task: Task, vec_normalize: VecNormalize | None = None) -> Record:
    """Run a policy's scoring episodes, and keep all that is needed to score it beside any baseline."""
    episodes = run_episodes(policy, task, vec_normalize)
    with task.make() as env:
        seen = {"returns": episodes.returns.tolist(), "halves": halves(episodes.paths, env.observation_space).tolist()}
    if task.threshold is None:
        return seen
    verdict = assess(episodes, task)
    return seen | {"solves": verdict.solves, "nearly_solves": verdict.nearly_solves, "way": verdict.way}


def folder() -> Path:
    """Where CAMEO's runs are kept."""
    return zoo.CACHE / "ten"


@dataclass(frozen=True, order=True)
class Run:
    """
    What to run.

    :param task: A key of ``CASES``
    :param method: ``PPO`` or a key of ``VARIANTS``
    :param steps: Budget in env steps
    :param seed: Seed of the model and its envs
    """

    task: str
    method: str
    steps: int
    seed: int

    @property
    def path(self) -> Path:
        """The run's file."""
        place = BASELINES if self.method == PPO else folder()
        return place / f"{self.method}_{self.task}_{self.steps}_seed{self.seed}.json"

    def result(self, fresh: bool = False) -> Record:
        """
        Fetch the run's record from the cache, or else make it.

        It has the ``policies`` and the model's own ``predict`` as ``observe`` gives them, and the cost of the ``whole``
        run. CAMEO's also has the cost ``to_ten``, the ``size`` of the set and the package's ``source``.

        :param fresh: Whether to replace a cached record. A trained PPO is only scored again.
        """
        if fresh or not self.path.exists():
            th.set_num_threads(1)
            zoo.write_record(self.path, {"run": asdict(self)} | (self._ppo() if self.method == PPO else self._cameo()))
        return json.loads(self.path.read_text())

    def _ppo(self) -> Record:
        task = CASES[self.task].task
        trained = zoo.train(PPO, task.env_id, self.seed, self.steps, task)
        seen = observe(trained.model, task, trained.vec_normalize)
        return {
            "policies": [] if task.threshold is None else [seen],
            "predict": seen,
            "whole": asdict(ours.Cost(trained.steps, trained.cpu_seconds)),
        }

    def _cameo(self) -> Record:
        case = CASES[self.task]
        model, whole, stopwatch = ours.learn(case, self.method, self.seed, self.steps)
        policies = ours.the_ten(model) if stopwatch.size and case.task.threshold is not None else []
        return {
            "policies": [observe(policy, case.task) for policy in policies],
            "predict": observe(model, case.task),
            "whole": asdict(whole),
            "to_ten": stopwatch.to_ten and asdict(stopwatch.to_ten),
            "size": stopwatch.size,
            "source": SOURCE,
        }


def baseline(name: str) -> list[Record]:
    """Return the records of those of PPO's ``SEEDS`` that have finished training on a task. It trains none."""
    case = CASES[name]
    return [
        run.result()
        for run in (Run(name, PPO, case.ppo_budget, seed) for seed in SEEDS)
        if run.path.exists() or zoo.cost_file(PPO, case.task.env_id, run.seed, run.steps, case.task).exists()
    ]


def cached() -> dict[Run, Record]:
    """Every finished run's record."""
    records = (json.loads(path.read_text()) for place in (folder(), BASELINES) for path in place.glob("*.json"))
    return {Run(**record["run"]): record for record in records}
