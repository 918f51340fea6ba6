"""
Distinct solving behaviours among the set and 1,000 unverified draws of the generator. Nothing is cached.

    python -m benchmarks.distribution CartPole-v1 Acrobot-v1 --seeds 0 1 2
    python -m benchmarks.distribution HalfCheetah-v5 --steps 3000000 --draws 100
"""

import argparse
import warnings

import torch as th

from benchmarks.scoring import count_distinct, score
from benchmarks.tasks import Task
from benchmarks.ten import ours
from benchmarks.ten.cases import CASES
from sb3_cameo import CAMEO


def measure(model: CAMEO, task: Task, n_draws: int) -> str:
    """Score a model's set and draws, and put the rate that it reports beside the scorer's."""
    generated = model.generate_policies(n_draws, verify=False)
    members, draws = score(model.sample_policies(), task), score(generated, task)
    solving = [b for each in (members, draws) for b, solves in zip(each.behaviours, each.solves, strict=True) if solves]
    low, high = generated.success_interval
    return (
        f"{count_distinct(solving, task)} distinct, {members.distinct} of them in the set; of {n_draws} draws "
        f"{draws.solving} solve, at a precision of {draws.precision:.3f}; "
        f"reported {generated.success_rate:.2f} ({low:.2f} to {high:.2f})"
    )


def main() -> None:
    """Print a line for each run."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    th.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name in options.tasks:
        for seed in options.seeds:
            model, _, stopwatch = ours.learn(CASES[name], "cameo", seed, options.steps)
            result = measure(model, CASES[name].task, options.draws) if stopwatch.size else "no policy"
            print(f"{name} seed {seed}: {result}", flush=True)


if __name__ == "__main__":
    main()
