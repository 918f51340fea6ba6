"""
Peak memory, file size and CPU time for each step, at each budget. Each run has its own process.

    python -m benchmarks.memory [--envs CartPole-v1 ...] [--budgets 200000 2000000]
    python -m benchmarks.memory --envs Wide --budgets 500000   # CartPole, seen through 2,000 observations
"""

import argparse
import io
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

ENVS = ("CartPole-v1", "CliffWalking-v1", "Pendulum-v1", "sb3_cameo/Cliff-v0")


def peak_megabytes() -> float:
    """This process's largest resident size so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def wide() -> Any:
    """CartPole, with 2,000 random mixtures of its state as the observation."""
    import gymnasium as gym
    import numpy as np

    mixtures = np.random.default_rng(0).standard_normal((4, 2000), np.float32)
    space = gym.spaces.Box(-np.inf, np.inf, (2000,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda state: state @ mixtures, space)


def measure(env_id: str, budget: int, seed: int) -> list[float]:
    """Megabytes before learning, at the peak and in the file, CPU microseconds a step, and the set's size."""
    # Imported here so that the parent stays small: a child's peak starts from its parent's size.
    import torch as th

    from sb3_cameo import CAMEO

    th.set_num_threads(1)
    model = CAMEO("MlpPolicy", wide() if env_id == "Wide" else env_id, seed=seed)
    before, start = peak_megabytes(), time.process_time()
    model.learn(budget)
    peak, cost = peak_megabytes(), 1e6 * (time.process_time() - start) / model.num_timesteps
    model.save(file := io.BytesIO())
    return [before, peak, file.getbuffer().nbytes / 1e6, cost, len(model.records())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--envs", nargs="+", default=ENVS)
    parser.add_argument("--budgets", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("| Env | Steps | MB before learning | Peak MB | File MB | CPU µs a step | Policies |\n" + "|---" * 7 + "|")
    for env_id in args.envs:
        for budget in args.budgets:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                figures = pool.submit(measure, env_id, budget, args.seed).result()
            print(f"| {env_id} | {budget:,} | {' | '.join(f'{figure:,.0f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main()
