"""
CPU time of everything that users call, apart from learn(), on small and large sets.

    python -m benchmarks.calls [--size 10000]

The sets are for timing only: each is a short run's set, filled up with jittered copies that were never verified.
"""

import argparse
import io
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_cameo import CAMEO
from sb3_cameo.analysis import plots, profile, rank

BOX_ENV, GRID_ENV = "CartPole-v1", "sb3_cameo/Cliff-v0"
TARGETS = {BOX_ENV: 100, GRID_ENV: -30}
SMALL = 100
# A call is repeated until it has taken this many CPU seconds.
PATIENCE = 0.3
Calls = dict[str, Callable[[], Any]]


def cpu_seconds(call: Callable[[], Any]) -> float:
    """The median CPU time of a call. One that takes longer than ``PATIENCE`` is made only once."""
    stamps = [time.process_time()]
    while stamps[-1] - stamps[0] < PATIENCE:
        call()
        stamps.append(time.process_time())
    return float(np.median(np.diff(stamps)))


def import_seconds() -> list[float]:
    """CPU time in a new process to import SB3, and then this package."""
    stamp = "print(time.process_time())"
    program = f"import time; {stamp}; import stable_baselines3; {stamp}; import sb3_cameo; {stamp}"
    return np.diff(np.array(subprocess.check_output([sys.executable, "-c", program]).split(), float)).tolist()


def trained(env_id: str) -> CAMEO:
    """A model with a few verified policies. The target is a low one, since only their shapes matter here."""
    model = CAMEO("MlpPolicy", env_id, target_return=TARGETS[env_id], seed=0)
    while model._search.n_members < 5:
        model.learn(10_000, reset_num_timesteps=False)
    return model


def fill(model: CAMEO, size: int) -> CAMEO:
    """Replace the model's set by ``size`` jittered copies of its members."""
    archive, now, rng = model._search.archive, model._search.verdicts, np.random.default_rng(0)

    def jitter(values: np.ndarray) -> np.ndarray:
        return (values + rng.normal(0, 0.01, values.shape)).astype(values.dtype)

    archive.candidates = {}
    for uid, index in enumerate(islice(cycle(now.members), size), 1):
        old = now.candidates[index].evidence
        new = replace(old, uid=uid, weights=jitter(old.weights), behaviour=jitter(old.behaviour))
        archive.candidates[uid] = replace(now.candidates[index], evidence=new)
    archive.distinct = frozenset(archive.candidates)
    archive.settle()
    if model._search.n_members != size:
        raise RuntimeError(f"Only {model._search.n_members} of the {size} copies count as members.")
    return model


def draw(plot: Callable[..., Any], *arguments: Any) -> None:
    """Make a plot and render it."""
    figure = plot(*arguments).figure
    figure.canvas.draw()
    plt.close(figure)


def model_calls(model: Any, env_id: str) -> Calls:
    """The calls that CAMEO shares with PPO."""
    batch = np.array([model.observation_space.sample() for _ in range(1000)])
    return {
        "construction": partial(type(model), "MlpPolicy", env_id, device="cpu"),
        "`predict`, one observation": partial(model.predict, batch[0], deterministic=True),
        "`predict`, 1,000 observations": partial(model.predict, batch, deterministic=True),
    }


def set_calls(model: CAMEO, env_id: str) -> Calls:
    """The calls whose cost may depend on the size of the set."""
    model.save(saved := io.BytesIO())
    records, policies, envs = model.records(select="best"), model.sample_policies(SMALL), make_vec_env(env_id, 16)
    options = {"max_episode_steps": 50, "seed": 0}
    orders = {f'"{name}"': name for name in ("diverse", "best", "safest")} | {"function": lambda record: record.cvar}
    calls: Calls = {f"`sample_policies(10, {k})`": partial(model.sample_policies, 10, v) for k, v in orders.items()}
    calls |= {
        "`sample_policies()`": model.sample_policies,
        "`records(10)`": partial(model.records, 10),
        "`records()`": model.records,
        "printing all records": partial(repr, records),
        "`save`, to memory": lambda: model.save(io.BytesIO()),
        "`load`, from memory": partial(CAMEO.load, saved),
        "`generate_policies(10, verify=False)`": partial(model.generate_policies, 10, verify=False),
        "`generate_policies(1000, verify=False)`": partial(model.generate_policies, 1000, verify=False),
        f"`profile`, {SMALL} policies, 2 episodes of up to 50 steps": partial(profile, policies, envs, 2, **options),
        f"`rank`, {SMALL} policies, episodes of up to 50 steps": partial(rank, policies, envs, **options),
    }
    for plot in (plots.plot_behaviours, plots.plot_similarity, plots.plot_risk_return, plots.plot_returns):
        calls[f"`{plot.__name__}`, all records"] = partial(draw, plot, records)
    return calls


def duration(seconds: float) -> str:
    """A time with its unit."""
    value, unit = (
        (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    )
    return f"{value:.{int(value < 10)}f} {unit}"


def print_table(columns: dict[str, Calls]) -> None:
    """Time each call in each column."""
    print(f"\n| Call | {' | '.join(columns)} |\n|---{'|---' * len(columns)}|")
    for name in next(iter(columns.values())):
        cells = [duration(cpu_seconds(calls[name])) for calls in columns.values()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=10_000, help="policies in the large sets")
    size = max(parser.parse_args().size, SMALL)
    th.set_num_threads(1)
    plt.switch_backend("agg")
    print("Importing SB3 takes {}, and sb3_cameo a further {}.".format(*map(duration, import_seconds())))
    box, grid = trained(BOX_ENV), trained(GRID_ENV)
    print_table(
        {
            "CAMEO, CartPole": model_calls(box, BOX_ENV),
            "CAMEO, Cliff": model_calls(grid, GRID_ENV),
            "PPO, CartPole": model_calls(PPO("MlpPolicy", BOX_ENV, device="cpu"), BOX_ENV),
        }
    )
    box.save(saved := io.BytesIO())
    print_table(
        {
            f"CartPole, set of {SMALL}": set_calls(fill(CAMEO.load(saved), SMALL), BOX_ENV),
            f"CartPole, set of {size:,}": set_calls(fill(box, size), BOX_ENV),
            f"Cliff, set of {size:,}": set_calls(fill(grid, size), GRID_ENV),
        }
    )


if __name__ == "__main__":
    main()
