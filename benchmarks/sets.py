"""
How many distinct solving behaviours CAMEO returns. Each run is cached under ``benchmarks/cache/sets``.

    python -m benchmarks.sets main                  # no settings and no budget, on one env
    python -m benchmarks.sets control trained       # harder tasks, and from trained models
    python -m benchmarks.sets main --only Cliff --seeds 0

Several of these commands may run at once: they share out the runs. Delete the cache after changing the code.
"""

import argparse
import json
import time
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import zoo
from benchmarks.scoring import score, shortest_routes_found
from benchmarks.tasks import TASKS
from sb3_cameo import CAMEO
from sb3_cameo.rollouts.normalization import with_frozen_copy


@dataclass(frozen=True)
class Case:
    """
    One row of a table.

    :param budget: Env steps. With a budget the task's threshold is the target; without one, CAMEO is given neither.
    :param source: The algorithm and budget of a trained model to start from
    :param most_scored: Where scoring is slow, only so many policies are scored, from the start of the list
    :param against_ppo: Whether to add the CPU time of Zoo-tuned PPO to its one solving policy
    """

    label: str
    task: str
    budget: int | None = None
    n_envs: int = 1
    n_seeds: int = 5
    settings: dict[str, Any] = field(default_factory=dict)
    source: tuple[str, int] | None = None
    most_scored: int | None = None
    against_ppo: bool = False


SUITES = {
    "main": [
        Case("CartPole-v1", "CartPole-v1"),
        Case("Acrobot-v1", "Acrobot-v1"),
        Case("CliffWalking-v1", "CliffWalking-v1"),
        Case("CliffWalking-v1, 100-step limit", "CliffWalking-v1-100"),
        Case("Cliff", "Cliff"),
        Case("Gridworld", "Gridworld"),
    ],
    "curiosity": [
        Case("Cliff, expected error", "Cliff", 200_000),
        Case("Cliff, forward model", "Cliff", 200_000, settings={"curiosity": "forward_model"}),
        Case("Cliff, curiosity=None", "Cliff", 200_000, settings={"curiosity": None}),
    ],
    "control": [
        Case("MountainCarContinuous-v0", "MountainCarContinuous-v0", 1_000_000, 8),
        Case("Pendulum-v1", "Pendulum-v1", 1_000_000, 8, against_ppo=True),
        Case("LunarLander-v3", "LunarLander-v3", 3_000_000, 8, 3, most_scored=80, against_ppo=True),
        Case("Swimmer-v5", "Swimmer-v5", 3_000_000, 8, 3, most_scored=36),
        Case("InvertedPendulum-v5", "InvertedPendulum-v5", 2_000_000, 8, 3, most_scored=110),
    ],
    "trained": [
        Case("Acrobot-v1 from PPO", "Acrobot-v1", 500_000, 8, source=("ppo", 100_000)),
        Case("Pendulum-v1 from SAC", "Pendulum-v1", 500_000, 8, source=("sac", 8_000)),
        Case("Hopper-v5 from ARS", "Hopper-v5", 3_000_000, 8, 3, source=("ars", 1_500_000), most_scored=34),
    ],
}


def run(case: Case, seed: int) -> dict[str, Any]:
    """Learn and score once."""
    task = TASKS[case.task]
    env = task.make() if case.n_envs == 1 else make_vec_env(task.make, case.n_envs)
    if case.source is not None:
        # Hoppers are slow to train, so every seed starts from the same one.
        trained = zoo.train(case.source[0], task.env_id, seed if task.threshold else 0, case.source[1])
        if task.threshold is None:
            own = score([trained.model], replace(task, threshold=0), trained.vec_normalize).means[0]
            task = replace(task, threshold=0.9 * own)
        env = with_frozen_copy(env, trained.vec_normalize)
    settings = {"seed": seed, **case.settings}
    if case.budget is not None:
        # On our grids a pit can tie with the threshold, and no route scores in between.
        settings["target_return"] = task.threshold + 0.5 * task.needs_success
    started = time.process_time()
    model = CAMEO.from_model(trained.model, env, **settings) if case.source else CAMEO("MlpPolicy", env, **settings)
    model.learn(case.budget)
    seconds = time.process_time() - started
    try:
        policies = model.sample_policies()
    except ValueError:
        policies = []
    result = score(policies[: case.most_scored], task, model.get_vec_normalize_env())
    row = {"steps": model.num_timesteps, "cpu_seconds": seconds, "returned": len(policies), "scored": result.returned}
    row |= {"solving": result.solving, "distinct": result.distinct, "precision": result.precision}
    if case.against_ppo:
        row["ppo_cpu_seconds"] = zoo.time_to_solve("ppo", task, seed).cpu_seconds
    if task.threshold != TASKS[case.task].threshold:
        row["threshold"] = task.threshold
    if case.task == "Gridworld":
        row["shortest_routes"], row["out_of"] = shortest_routes_found(result, task)
    return row


def path_of(case: Case, seed: int) -> Path:
    """Where a run's figures are kept."""
    return zoo.CACHE / "sets" / f"{''.join(c if c.isalnum() else '_' for c in case.label)}_seed{seed}.json"


def run_once(case: Case, seed: int) -> None:
    """Fill the cache, unless another process has done so or is at it."""
    path = path_of(case, seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return
    try:
        path.write_text(json.dumps(run(case, seed)))
    except BaseException:
        path.unlink()
        raise


def summarise(case: Case, seeds: list[int]) -> str:
    """The median and range of each figure."""
    rows = [json.loads(text) for seed in seeds if (text := path_of(case, seed).read_text())]
    cells = []
    for name in rows[0] if rows else []:
        values = [row[name] for row in rows if not np.isnan(row[name])] or [np.nan]
        digits = ".2f" if max(values) <= 1 and isinstance(values[0], float) else ",.0f"
        cells.append(f"{name} {median(values):{digits}} ({min(values):{digits}} to {max(values):{digits}})")
    return f"{case.label}, {len(rows)} seeds: {'; '.join(cells)}"


def main() -> None:
    """Run the suites named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--only", default="", help="run the rows whose label starts with this")
    parser.add_argument("--seeds", type=int, nargs="+")
    arguments = parser.parse_args()
    th.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)
    for case in (case for suite in arguments.suites for case in SUITES[suite]):
        if case.label.startswith(arguments.only):
            seeds = arguments.seeds or list(range(case.n_seeds))
            for seed in seeds:
                run_once(case, seed)
            print(summarise(case, seeds), flush=True)


if __name__ == "__main__":
    main()
