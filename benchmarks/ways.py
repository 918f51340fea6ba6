"""
Whether ``record.way`` matches a task's known ways, and whether descriptions hold on fresh episodes.

    python -m benchmarks.ways                       # every task; each set is trained once and then cached
    python -m benchmarks.ways Slalom --seeds 1 2

A policy's true way is the one that it takes most often in the scoring episodes. A task without separate ways is one
continuum, so its index is 1 for one group and 0 for more.
"""

import argparse
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import product
from math import comb
from pathlib import Path
from statistics import mode

import numpy as np

from benchmarks.holdout import HOLDOUT, SLALOM, SPARE
from benchmarks.scoring import run_episodes
from benchmarks.tasks import TASKS, Task
from sb3_cameo import CAMEO
from sb3_cameo.analysis.profiles import Profiler
from sb3_cameo.choosing import export, ranked, records_of
from sb3_cameo.describing.members import traits_of
from sb3_cameo.describing.words import N_PHRASES

CONTINUA = (TASKS["CartPole-v1"], TASKS["Cliff"], HOLDOUT["Shop"])
CASES = {task.name: task for task in (*(t for t in (*HOLDOUT.values(), *SPARE.values(), SLALOM) if t.way), *CONTINUA)}
CACHE, FRESH_EPISODES = Path(__file__).parent / "cache" / "ways", 20
COLUMNS = ("Task", "Seed", "Policies", "True ways", "Groups", "Adjusted Rand index", "Purity", "Statements that hold")


def adjusted_rand(first: Sequence[Hashable], second: Sequence[Hashable]) -> float:
    """Hubert and Arabie's index: 1 for the same grouping, and about 0 for an unrelated one."""
    together, in_first, in_second = (
        sum(comb(size, 2) for size in Counter(labels).values())
        for labels in (zip(first, second, strict=True), first, second)
    )
    if together == in_first == in_second:
        return 1.0
    expected = in_first * in_second / comb(len(first), 2)
    return (together - expected) / ((in_first + in_second) / 2 - expected)


def purity(truth: Sequence[Hashable], groups: Sequence[Hashable]) -> float:
    """The share of policies that take their group's commonest way."""
    counts = Counter(zip(groups, truth, strict=True))
    return sum(max(counts[group, way] for way in set(truth)) for group in set(groups)) / len(truth)


def trained(task: Task, steps: int, seed: int, cache: Path) -> CAMEO:
    """A run with the default settings."""
    if not (path := cache / f"{task.name}_{steps}_seed{seed}.zip").exists():
        cache.mkdir(parents=True, exist_ok=True)
        CAMEO("MlpPolicy", task.make(), target_return=task.threshold, seed=seed).learn(steps).save(path)
    return CAMEO.load(path)


def statements_that_hold(model: CAMEO, task: Task, policies: list) -> tuple[int, int]:
    """The phrases of the descriptions that fresh episodes show at half their size or more, and all of them."""
    search, rows = model._search, range(len(policies))
    profiler = Profiler(policies, task.make(), seed=10**6)
    profiler.run(rows, FRESH_EPISODES)
    fresh, held = profiler.table(rows), []
    table = traits_of(search.verdicts, search.archive.behaviours, profiler.glossary, ())
    for row, found in enumerate(table.contrasts([[row] for row in rows])):
        for trait, value, other in found[:N_PHRASES]:
            means = fresh.means[:, fresh.traits.index(trait)]
            held.append((means[row] - np.delete(means, row).mean()) / (value - other) >= 0.5)
    return sum(held), len(held)


def measure(task: Task, steps: int, seed: int, cache: Path = CACHE) -> list[str]:
    """One row of the table."""
    model = trained(task, steps, seed, cache)
    chosen = sorted(ranked(model._search, None, "best", True), key=lambda choice: choice.row)
    if len(chosen) < 2:
        return [task.name, str(seed), str(len(chosen)), *["-"] * 5]
    groups, policies = [r.way for r in records_of(model._search, chosen)], export([each.player for each in chosen])
    truth = [task.way and mode(map(task.way, run_episodes(policy, task).paths)) for policy in policies]
    counts = (seed, len(chosen), len(set(truth)), len(set(groups)))
    scores = (f"{score(truth, groups):.2f}" for score in (adjusted_rand, purity))
    return [task.name, *map(str, counts), *scores, "{} of {}".format(*statements_that_hold(model, task, policies))]


def main(argv: Sequence[str] | None = None) -> None:
    """Print the table as Markdown."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", choices=list(CASES), help=f"among {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=300_000, help="the budget of a run")
    parser.add_argument("--cache", type=Path, default=CACHE, help="the folder of trained sets; empty it to train anew")
    arguments = parser.parse_args(argv)
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    for name, seed in product(arguments.tasks or CASES, arguments.seeds):
        print(f"| {' | '.join(measure(CASES[name], arguments.steps, seed, arguments.cache))} |", flush=True)


if __name__ == "__main__":
    main()
