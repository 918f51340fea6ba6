"""
Score CAMEO's ``sample_policies(10)`` beside PPO's seeds. Runs are cached under ``benchmarks/cache/ten``, and PPO's
in ``benchmarks/ten/baselines``.

    python -m benchmarks.ten CartPole-v1 DoorKey-5x5          # CAMEO, with three seeds and each task's budget
    python -m benchmarks.ten hard --seeds 0 --fresh           # a group of tasks, replacing what is cached
    python -m benchmarks.ten CartPole-v1 --method ppo         # train the baseline, which nothing else does
    python -m benchmarks.ten --table                          # medians and ranges of all that is cached
"""

import argparse
from collections.abc import Sequence
from itertools import product

from benchmarks.ten import report
from benchmarks.ten.cases import CASES, GROUPS
from benchmarks.ten.runs import PPO, SEEDS, Run
from benchmarks.ten.variants import VARIANTS


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the command line, and replace each group by its tasks."""
    known = ", ".join([*CASES, *GROUPS])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"tasks or groups of them: {known}")
    parser.add_argument("--seeds", type=int, nargs="+", help=f"default: {SEEDS}, or for the table all that are cached")
    parser.add_argument("--steps", type=int, help="budget of a run (default: the task's, or for the table any)")
    parser.add_argument("--method", choices=[*VARIANTS, PPO], default="cameo")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--fresh", action="store_true", help="replace cached runs; a trained PPO is only scored again")
    mode.add_argument("--table", action="store_true", help="train nothing, and print what is cached as Markdown")
    arguments = parser.parse_args(argv)
    arguments.tasks = list(dict.fromkeys(task for name in arguments.tasks for task in GROUPS.get(name, [name])))
    if unknown := [name for name in arguments.tasks if name not in CASES]:
        parser.error(f"unknown task {unknown[0]!r}: choose from {known}")
    if not (arguments.tasks or arguments.table):
        parser.error("name a task, or ask for --table")
    if (arguments.steps is not None and arguments.steps < 1) or min(arguments.seeds or SEEDS) < 0:
        parser.error("--steps must be positive, and --seeds must not be negative")
    return arguments


def main(argv: Sequence[str] | None = None) -> None:
    """Print a line for each run, or the table."""
    arguments = parse(argv)
    if arguments.table:
        if (table := report.table(arguments.tasks or CASES, arguments.seeds, arguments.steps)) is None:
            raise SystemExit("No run of these tasks, seeds and steps is cached.")
        print(table)
        return
    for seed, name in product(arguments.seeds or SEEDS, arguments.tasks):
        budget = CASES[name].ppo_budget if arguments.method == PPO else CASES[name].budget
        run = Run(name, arguments.method, arguments.steps or budget, seed)
        print(report.line(run, run.result(arguments.fresh)), flush=True)


if __name__ == "__main__":
    main()
