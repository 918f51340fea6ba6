"""A timed run of CAMEO, through its public interface."""

import time
import warnings
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.policies import BasePolicy

from benchmarks.ten.cases import TEN, Case
from benchmarks.ten.variants import VARIANTS, patched
from sb3_cameo import CAMEO

N_ENVS = 8


@dataclass(frozen=True)
class Cost:
    """Env steps and CPU seconds."""

    steps: int
    cpu_seconds: float


class Stopwatch(KVWriter):
    """Reads the set's size from the logs, which leaves ``learn()`` as one call with no callback."""

    def __init__(self) -> None:
        self.started = time.process_time()
        self.size = 0
        #: The cost at the first log that showed ten verified policies.
        self.to_ten: Cost | None = None

    def cost(self, steps: int) -> Cost:
        """Return the cost so far."""
        return Cost(int(steps), time.process_time() - self.started)

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        self.size = int(key_values.get("set/size", self.size))
        if self.to_ten is None and self.size >= TEN:
            self.to_ten = self.cost(step)


def learn(case: Case, variant: str, seed: int, steps: int) -> tuple[CAMEO, Cost, Stopwatch]:
    """Return a model that has learned from scratch, the cost of the whole run, and what its logs showed."""
    env = make_vec_env(case.task.make, N_ENVS, seed)
    th.optim.Adam([th.zeros(1)])  # torch's first optimiser sets off imports, which no method is charged for
    stopwatch = Stopwatch()
    settings = deepcopy(case.policy | VARIANTS[variant])
    if "policy_kwargs" in case.policy:  # a variant's add to those that the task needs
        settings["policy_kwargs"] = case.policy["policy_kwargs"] | settings["policy_kwargs"]
    # On our grids a pit can tie with the threshold, and no route scores in between.
    target = case.task.threshold and case.task.threshold + 0.5 * case.task.needs_success
    model = CAMEO(env=env, **{"target_return": target, "seed": seed, "device": "cpu"} | settings)
    model.set_logger(Logger(None, [stopwatch]))
    with patched(variant):
        model.learn(steps, log_interval=1)
    whole = stopwatch.cost(model.num_timesteps)
    env.close()
    return model, whole, stopwatch


def the_ten(model: CAMEO) -> list[BasePolicy]:
    """Return ``sample_policies(10)``. There may be fewer, which the score shows."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"There are \d+ verified")
        return model.sample_policies(TEN)
