"""
Peak memory and CPU time for each step, at a usual budget and at ten times that. Each run has its own process.

    python -m benchmarks.memory [--envs CartPole-v1 ...] [--budget 200000]
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

ENVS = ("CartPole-v1", "CliffWalking-v1", "Pendulum-v1", "sb3_cameo/Cliff-v0")


def peak_megabytes() -> float:
    """This process's largest resident size so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def measure(env_id: str, budget: int, seed: int) -> tuple[float, float, float, int]:
    """Megabytes before learning and at the peak, CPU microseconds for each step, and the size of the set."""
    # Imported here so that the parent stays small: a child's peak starts from its parent's size.
    import torch as th

    from sb3_cameo import CAMEO

    th.set_num_threads(1)
    model = CAMEO("MlpPolicy", env_id, seed=seed)
    before, start = peak_megabytes(), time.process_time()
    model.learn(budget)
    return before, peak_megabytes(), 1e6 * (time.process_time() - start) / model.num_timesteps, len(model.records())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--envs", nargs="+", default=ENVS)
    parser.add_argument("--budget", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("| Env | Steps | MB before learning | Peak MB | CPU µs a step | Policies |\n|---|---|---|---|---|---|")
    for env_id in args.envs:
        for budget in (args.budget, 10 * args.budget):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                before, peak, cost, size = pool.submit(measure, env_id, budget, args.seed).result()
            print(f"| {env_id} | {budget:,} | {before:.0f} | {peak:.0f} | {cost:.1f} | {size} |", flush=True)


if __name__ == "__main__":
    main()
