"""
Check verified policies against their exact mean returns, on slippery grids.

    python -m benchmarks.verification

Each run is cached in benchmarks/cache/verification. Delete a file to repeat its run.
"""

import argparse
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks import paper
from sb3_cameo import CAMEO
from sb3_cameo.analysis.oracle import TabularOracle

CACHE = paper.CACHE.with_name("verification")
MAX_SHARE_BELOW = 0.05
ENVS: dict[str, dict[str, Any]] = {
    "FrozenLake": {"id": "FrozenLake-v1"},
    "CliffWalking": {"id": "CliffWalking-v1", "is_slippery": True, "max_episode_steps": 100},
}
#: An easy target, and one close to the optimum.
TARGETS = {"FrozenLake": (0.3, 0.65), "CliffWalking": (-95.0, -70.0)}
#: Env steps of a run with each kind of target.
BUDGETS = (70_000, 250_000)


class HiddenTable(gym.Env):
    """An env's behaviour without its attributes, so that a learner cannot read ``P``."""

    def __init__(self, env: gym.Env):
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.reset, self.step = env.reset, env.step  # type: ignore[method-assign]


def true_returns(env: gym.Env, target: float, budget: int, seed: int) -> np.ndarray:
    """The exact mean return of each policy that one run returns."""
    model = CAMEO("MlpPolicy", HiddenTable(env), target_return=target, seed=seed).learn(budget, log_interval=None)
    policies, oracle = [], TabularOracle(env)
    with suppress(ValueError):  # no policy was verified to meet the target
        policies = model.sample_policies()
    return np.array([oracle.evaluate(policy).mean for policy in policies])


def _run(name: str, target: float, budget: int, seed: int) -> dict[str, np.ndarray]:
    return {"means": true_returns(gym.make(**ENVS[name]), target, budget, seed)}


def main() -> None:
    """Print the table, and exit with an error if too many policies are below their target."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=8, help="number of seeds")
    args = parser.parse_args()
    rows, worst = [], 0.0
    for name, targets in TARGETS.items():
        for target, budget in zip(targets, BUDGETS, strict=True):
            runs = [
                paper.cached(
                    CACHE / f"{name}_{target:g}_{budget}_seed{seed}.npz",
                    partial(_run, name, target, budget, seed),
                )["means"]
                for seed in range(args.seeds)
            ]
            means = np.concatenate(runs)
            below = int((means < target).sum())
            worst = max(worst, share := below / max(len(means), 1))
            rows.append(
                {
                    "Env": name,
                    "Optimum": f"{TabularOracle(gym.make(**ENVS[name])).optimal_value:.3g}",
                    "Target": f"{target:g}",
                    "Steps": f"{budget:,}",
                    "Seeds with a policy": f"{sum(len(run) > 0 for run in runs)} of {args.seeds}",
                    "Policies": str(len(means)),
                    "Truly below the target": f"{below} ({share:.1%})" if len(means) else "",
                    "Lowest true mean": f"{means.min():.3g}" if len(means) else "",
                }
            )
    paper.print_table(rows)
    if worst > MAX_SHARE_BELOW:
        raise SystemExit(f"More than {MAX_SHARE_BELOW:.0%} of the policies of one row are below their target.")


if __name__ == "__main__":
    main()
