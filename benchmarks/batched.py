"""
The time of one step of many different policies, on the CPU and on any GPU.

    python -m benchmarks.batched
"""

import timeit
from functools import partial

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_cameo import MlpPolicy
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.dense import DenseBatch, TorchBatch

#: Hidden layers, and the number of policies.
SIZES = (([64, 64], 64), ([64, 64], 256), ([64, 64], 1024), ([256, 256], 16), ([256, 256], 256))
N_INPUTS, N_ACTIONS = 17, 6


def microseconds(net_arch: list[int], width: int, device: str) -> float:
    """The best of a few timings, from observations in NumPy to outputs in NumPy."""
    policy = MlpPolicy(spaces.Box(-1, 1, (N_INPUTS,)), spaces.Box(-1, 1, (N_ACTIONS,)), net_arch=net_arch)
    actor, rng = Actor(policy.to(device)), np.random.default_rng(0)
    batch = (DenseBatch if device == "cpu" else TorchBatch)(actor, width)
    batch.set(slice(None), rng.standard_normal((width, actor.n_weights), np.float32) / 10)
    step = partial(batch.outputs, rng.standard_normal((width, N_INPUTS), np.float32))
    return min(timeit.repeat(step, number=50, repeat=3)) / 50 * 1e6


def main() -> None:
    """Print a line for each size."""
    th.set_num_threads(1)
    for net_arch, width in SIZES:
        devices = ["cpu", *["cuda"] * th.cuda.is_available()]
        times = ", ".join(f"{device} {microseconds(net_arch, width, device):,.0f} µs" for device in devices)
        print(f"{width} policies of {net_arch}: {times}", flush=True)


if __name__ == "__main__":
    main()
