"""
CAMEO under limits, with no target. Nothing is cached.

    python -m benchmarks.limits exact --seeds 0 1 2   # two tasks whose constrained optimum is known
    python -m benchmarks.limits speed                 # HalfCheetah with a speed limit, beside a Lagrangian PPO
    python -m benchmarks.limits masks                 # Taxi with masks, beside MaskablePPO on half the steps
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.limits.exact import Dispatch, Legs
from benchmarks.limits.peers import N_ENVS, MaskedTaxi, SpeedLimit, lagrangian_ppo, maskable_ppo
from sb3_cameo import CAMEO
from sb3_cameo.analysis import profile

FRESH = 10**6


def learn(make: Callable[[], gym.Env], steps: int, seed: int, **settings: Any) -> list[Any]:
    """The verified policies, the best first."""
    model = CAMEO("MlpPolicy", make_vec_env(make, N_ENVS, seed), seed=seed, **settings).learn(steps)
    with warnings.catch_warnings(action="ignore"):
        return [policy for policy in model.sample_policies(select="best", verified=False) if policy.record.verified]


def exact(seed: int, steps: int = 500_000) -> Iterator[str]:
    for task in (Dispatch, Legs):
        worth = np.array([task.worth(policy) for policy in learn(task, steps, seed, cost_limit=task.LIMIT)])
        if not len(worth):
            yield f"{task.__name__}: no policy"
            continue
        share = (worth[0, 0] - task.RANDOM) / (task.OPTIMUM - task.RANDOM)
        yield (
            f"{task.__name__}: {len(worth)} policies, of which {(worth[:, 1] > task.LIMIT).sum()} break the limit; "
            f"the best is {share:.1%} of the way from random play to the optimum"
        )


def speed(seed: int, steps: int = 3_000_000) -> Iterator[str]:
    policies = learn(SpeedLimit, steps, seed, cost_limit=SpeedLimit.LIMIT)
    yield f"CAMEO has {len(policies)} policies"
    if policies:
        yield str(profile(policies[:10], SpeedLimit(), 10, seed=FRESH, cost="cost"))
    peer = lagrangian_ppo(SpeedLimit, SpeedLimit.LIMIT, steps // 3, seed)
    yield f"Lagrangian PPO\n{profile(peer, SpeedLimit(), 10, seed=FRESH, cost='cost')}"


def masks(seed: int, steps: int = 400_000) -> Iterator[str]:
    policies = learn(MaskedTaxi, steps, seed)
    yield f"CAMEO has {len(policies)} policies"
    if policies:
        yield str(profile(policies[:10], MaskedTaxi(), 200, seed=FRESH))
    yield f"MaskablePPO\n{profile(maskable_ppo(MaskedTaxi, steps // 2, seed), MaskedTaxi(), 200, seed=FRESH)}"


def main() -> None:
    """Print the results of each part."""
    parts = {part.__name__: part for part in (exact, speed, masks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    th.set_num_threads(1)
    for name in arguments.parts:
        for seed in arguments.seeds:
            for line in parts[name](seed):
                print(f"Seed {seed}, {line}", flush=True)


if __name__ == "__main__":
    main()
