"""
CAMEO against pyribs, SB3's algorithms and two controls. Each run is cached under ``benchmarks/cache/compare``.

    python -m benchmarks.compare --quick                        # a short run of CAMEO and pyribs
    python -m benchmarks.compare                                # everything: about a day of CPU, mostly SB3's
    python -m benchmarks.compare --methods cameo prior --tasks Acrobot-v1 --seeds 0 1
    python -m benchmarks.compare --methods cameo --env native   # on Gymnasium's own vector envs
    python -m benchmarks.compare --methods cameo --holdout
    python -m benchmarks.compare --report                       # print what is cached, and draw the plot

Several of these commands may run at once: they share out the runs. A run of CAMEO or a control is made again once
the package's source has changed.
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from benchmarks.compare import ours, qd_settings, report
from benchmarks.compare.runs import ALL_TASKS, COMPARED, MAIN, METHODS, PPO_FIRST, PPO_FIRST_TASKS, Run, cached, folder
from benchmarks.holdout import HOLDOUT, SPARE

IMAGE = Path(__file__).parents[2] / "docs" / "images" / "behaviours_against_steps.png"
FULL = {"methods": (*COMPARED, PPO_FIRST), "tasks": MAIN, "seeds": range(5), "steps": 1_000_000}
QUICK = {"methods": ("cameo", *qd_settings.METHODS), "tasks": MAIN[::2], "seeds": [0], "steps": 100_000}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the command line, and fill in the defaults of the full or the quick mode."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="by default: fewer methods and tasks, 1 seed, 100k steps")
    parser.add_argument("--report", action="store_true", help="run nothing")
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="what to run; the report has all that is cached")
    tasks = parser.add_mutually_exclusive_group()
    tasks.add_argument("--tasks", nargs="+", choices=ALL_TASKS)
    tasks.add_argument("--holdout", dest="tasks", action="store_const", const=tuple(HOLDOUT), help="the unseen tasks")
    tasks.add_argument("--spare", dest="tasks", action="store_const", const=tuple(SPARE), help="the check after a fix")
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--steps", type=int, help="budget of a run; the report takes the longest runs within it")
    parser.add_argument("--env", choices=ours.WIDTHS, default="plain", help="env object of CAMEO and the controls")
    parser.add_argument("--width", type=int, help=f"number of envs in it (default: {ours.WIDTHS})")
    parser.add_argument("--plot", type=Path, help="file for the plot (default: in the cache; for --report, the docs')")
    arguments = parser.parse_args(argv)
    whole = arguments.report and not (arguments.quick or arguments.tasks or arguments.seeds or arguments.steps)
    defaults = {"width": ours.WIDTHS[arguments.env], "plot": IMAGE if whole else folder() / IMAGE.name}
    for name, value in ((QUICK if arguments.quick else FULL) | defaults).items():
        if getattr(arguments, name) is None:
            setattr(arguments, name, value)
    if min(arguments.steps, arguments.width) < 1 or min(arguments.seeds) < 0:
        parser.error("--steps and --width must be positive, and --seeds must not be negative")
    return arguments


def plan(arguments: argparse.Namespace) -> Iterator[Run]:
    """The runs asked for. Every task of a method gets its first seed before any gets its second."""
    for method, seed, task in product(arguments.methods, arguments.seeds, arguments.tasks):
        if method == PPO_FIRST:
            if task in PPO_FIRST_TASKS:
                yield Run(method, task, seed, budget=0)
        elif method not in ours.SETTINGS:
            yield Run(method, task, seed, arguments.steps)
        elif ours.has_env(ALL_TASKS[task], arguments.env):
            yield Run(method, task, seed, arguments.steps, arguments.env, arguments.width)
        elif seed == arguments.seeds[0]:
            print(f"Skipping {method} on {task}, which has no {arguments.env} env.")


def main(argv: Sequence[str] | None = None) -> None:
    """Fill the cache, and report."""
    arguments = parse(argv)
    for run in () if arguments.report else plan(arguments):
        if (record := run.fill_cache()) and record["curve"]:
            figures = "{distinct} distinct, precision {precision:.2f}, {cpu_seconds:.0f} CPU s"
            print(f"{run.path.stem}: {figures.format(**record['curve'][-1])}", flush=True)
    records = cached()
    results = {task: report.gather(records, task, arguments.seeds, arguments.steps) for task in arguments.tasks}
    if not (results := {task: rows for task, rows in results.items() if rows}):
        raise SystemExit("No run of these tasks, seeds and steps is cached.")
    print(report.tables(results))
    report.plot(results, arguments.plot)
    print(f"\nThe plot is in {arguments.plot}")


if __name__ == "__main__":
    main()
