"""
How close learn() comes to the env's own speed, and how it scales with workers. Run it on a quiet machine.

    python -m benchmarks.speed [--quick] [--only NAME ...]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.scoring import score
from benchmarks.tasks import TASKS
from sb3_cameo import CAMEO
from sb3_cameo.rollouts.workers.team import DEPTH, TASK_STEPS

# For each task, the env steps of every run on it, and the most policies that are scored.
BUDGETS = {
    "CartPole-v1": (1_000_000, 300),
    "Acrobot-v1": (600_000, 300),
    "LunarLander-v3": (300_000, 30),
    "Hopper-v5": (120_000, 0),
}
# Bare stepping takes this share of the budget, and its best time of this many counts.
BARE_SHARE, BARE_REPEATS = 0.05, 3
QUICK_SHARE = 0.03
PROJECTED = (64, 1000)


def plain(env_id: str, _: int, seed: int) -> gym.Env:
    return gym.make(env_id)


def dummy(env_id: str, n_envs: int, seed: int) -> VecEnv:
    """Given an id, ``make_vec_env`` would turn rendering on."""
    return make_vec_env(lambda: gym.make(env_id), n_envs, seed)


def native(env_id: str, n_envs: int, seed: int) -> gym.vector.VectorEnv:
    return gym.make_vec(env_id, n_envs, "vector_entry_point")


def envpool(env_id: str, n_envs: int, seed: int) -> gym.vector.VectorEnv:
    import envpool

    return envpool.make(env_id, "gymnasium", num_envs=n_envs, num_threads=1, seed=seed)


@dataclass(frozen=True)
class Case:
    """
    One row of the table.

    :param make: Makes the env. With None, there are ``width`` workers with one env each.
    :param goal: The least ratio wanted
    :param against: The row to compare with: with its bare stepping, or for workers with its ``learn()``
    :param length: Multiplies the task's budget
    """

    name: str
    env_id: str
    make: Callable[[str, int, int], Any] | None
    width: int
    goal: float | None = None
    against: str | None = None
    length: int = 1


CASES = {
    case.name: case
    for case in (
        Case("cartpole-plain", "CartPole-v1", plain, 1, 0.4),
        Case("cartpole-dummy-1", "CartPole-v1", dummy, 1, 0.65),
        Case("cartpole-dummy-64", "CartPole-v1", dummy, 64, 0.8),
        Case("cartpole-native-256", "CartPole-v1", native, 256, 10, "cartpole-dummy-64"),
        Case("cartpole-native-256-long", "CartPole-v1", native, 256, 10, "cartpole-dummy-64", length=10),
        Case("lander-dummy-16", "LunarLander-v3", dummy, 16, 0.85),
        Case("hopper-dummy-16", "Hopper-v5", dummy, 16, 0.85),
        Case("acrobot-envpool-256", "Acrobot-v1", envpool, 256, 0.6),
        Case("acrobot-envpool-256-long", "Acrobot-v1", envpool, 256, 0.6, length=5),
        Case("acrobot-workers-1", "Acrobot-v1", None, 1),
        Case("acrobot-workers-2", "Acrobot-v1", None, 2, 1.8, "acrobot-workers-1"),
        Case("hopper-workers-1", "Hopper-v5", None, 1),
        Case("hopper-workers-2", "Hopper-v5", None, 2, 1.8, "hopper-workers-1"),
    )
}


class Result(NamedTuple):
    """
    What one row measured. Rates are in env steps a second.

    :param serial: The main process's share of all CPU time, with workers
    :param start_up: Seconds until every worker had reported
    """

    rate: float
    distinct: str
    bare: float | None = None
    serial: float | None = None
    start_up: float | None = None


def reset(env: Any, seed: int) -> Any:
    if isinstance(env, VecEnv):
        env.seed(seed)
        return env.reset()
    return env.reset(seed=seed)[0]


def record(model: CAMEO, env: Any, n_calls: int, seed: int) -> tuple[list[Any], int]:
    """The actions of the model's best policy, and the env steps that they make, which leaves out reset steps."""
    observation, actions, n_resets, ended = reset(env, seed), [], 0, 0
    for _ in range(n_calls):
        # Indexing makes a Discrete action the NumPy integer that an env gets in training.
        actions.append(model.predict(observation)[0][()])
        observation, _, terminated, *rest = env.step(actions[-1])
        if isinstance(env, gym.vector.VectorEnv):
            n_resets, ended = n_resets + ended, np.count_nonzero(terminated | rest[0])
        elif isinstance(env, gym.Env) and (terminated or rest[0]):
            observation = env.reset()[0]
    return actions, n_calls * model.n_envs - n_resets


def replay(env: Any, actions: list[Any], seed: int) -> float:
    """The CPU time of stepping through recorded actions, and nothing else."""
    reset(env, seed)
    start = time.process_time()
    if isinstance(env, VecEnv | gym.vector.VectorEnv):
        for action in actions:
            env.step(action)
    else:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
    return time.process_time() - start


def count_distinct(model: CAMEO, env_id: str, most: int) -> str:
    """Distinct solving behaviours among the first ``most`` policies, and how many policies there are."""
    if (task := TASKS[env_id]).threshold is None:
        return "no threshold"
    try:
        n_policies = len(model.records())
    except ValueError:
        return "0 of 0"
    distinct = score(model.sample_policies(min(most, n_policies)), task).distinct
    return f"{distinct} of {n_policies}" if n_policies <= most else f"{distinct} of the first {most}"


def measure(case: Case, share: float, seed: int) -> Result:
    """Run one row with this share of its budget."""
    budget, most = (round(share * number) for number in BUDGETS[case.env_id])
    budget *= case.length
    settings: dict[str, Any] = {"target_return": TASKS[case.env_id].threshold, "seed": seed}
    if case.make is None:
        return measure_workers(CAMEO("MlpPolicy", case.env_id, n_workers=case.width, **settings), case, budget, most)
    model = CAMEO("MlpPolicy", env := case.make(case.env_id, case.width, seed), **settings)
    start = time.process_time()
    rate = model.learn(budget).num_timesteps / (time.process_time() - start)
    actions, n_steps = record(model, env, 1 + int(BARE_SHARE * budget / case.width), seed)
    bare = n_steps / min(replay(env, actions, seed) for _ in range(BARE_REPEATS))
    return Result(rate, count_distinct(model, case.env_id, most), bare)


def measure_workers(model: CAMEO, case: Case, budget: int, most: int) -> Result:
    def clocks() -> np.ndarray:
        workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        return np.array([time.perf_counter(), time.process_time(), workers, model.num_timesteps])

    before = clocks()
    model.learn(case.width * DEPTH * TASK_STEPS, reset_num_timesteps=False)
    started = clocks()
    model.learn(budget - model.num_timesteps, reset_num_timesteps=False)
    seconds, main, workers, n_steps = clocks() - started
    model.close()
    distinct = count_distinct(model, case.env_id, most)
    return Result(n_steps / seconds, distinct, serial=main / (main + workers), start_up=started[0] - before[0])


def row(case: Case, results: dict[str, Result]) -> str:
    result, other = results[case.name], results[case.against or case.name]
    cells = [case.name, f"{result.rate:,.0f}", "" if result.bare is None else f"{result.bare:,.0f}", "", "", ""]
    if case.goal is not None:
        ratio = result.rate / (other.bare or other.rate)
        against = f"{'bare ' if other.bare else ''}{case.against or ''}".strip()
        cells[3:] = against, f"{ratio:.2f}", f"{case.goal:g}, {'met' if ratio >= case.goal else 'missed'}"
    return f"| {' | '.join(cells)} | {result.distinct} |"


def speed_up(serial: float, n_workers: int) -> float:
    """Amdahl's law."""
    return 1 / (serial + (1 - serial) / n_workers)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="use budgets too small for more than a smoke test")
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help="run the rows whose names hold one")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    chosen = [case for case in CASES.values() if any(part in case.name for part in options.only)]
    if not chosen:
        parser.error(f"--only matches none of {', '.join(CASES)}")
    needed = {name for case in chosen for name in (case.name, case.against)}
    th.set_num_threads(1)
    warnings.simplefilter("ignore")

    print("| Setting | learn(), steps/s | Bare, steps/s | Against | Ratio | Goal | Distinct solving, of the set |")
    print("|---|---|---|---|---|---|---|")
    results: dict[str, Result] = {}
    for case in CASES.values():
        if case.name in needed:
            results[case.name] = measure(case, QUICK_SHARE if options.quick else 1, options.seed)
            print(row(case, results), flush=True)
    if teams := {name: result for name, result in results.items() if result.serial is not None}:
        print(
            f"\n| Setting | Start-up, s | Serial share | {' | '.join(f'Projected, {n:,} workers' for n in PROJECTED)} |"
        )
        print("|---|---|---|---|---|")
        for name, result in teams.items():
            projections = " | ".join(f"{speed_up(result.serial, n):.1f}x" for n in PROJECTED)
            print(f"| {name} | {result.start_up:.1f} | {result.serial:.1%} | {projections} |")


if __name__ == "__main__":
    main()
