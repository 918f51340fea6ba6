"""
The CPU time until ten policies are verified: CAMEO's at each width, and tuned CMA-MAE's under the same test.

    python -m benchmarks.race CartPole-v1 Acrobot-v1 --widths 1 8 64 256 --seeds 0 1 2

CMA-MAE's ten only have to lie in different cells of its archive. CAMEO's must also be shown to differ.
"""

import argparse
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from benchmarks.compare import qd
from benchmarks.compare.network import Network, Player, Policy
from benchmarks.compare.qd_settings import TUNED
from benchmarks.compare.recorder import BudgetSpent
from benchmarks.compare.runs import MAIN, Run
from benchmarks.tasks import TASKS, Task
from benchmarks.ten.ours import Cost, Stopwatch
from sb3_cameo import CAMEO, MeanReturn
from sb3_cameo.archive.verifier import TEN, Verifier, bar, loss

# An elite has a pilot of this many episodes, and then looks of as many. It is dropped after the most, or at this loss.
LOOK, MAX_EPISODES, MAX_LOSS = 4, 400, 0.5
# CAMEO learns this many steps of each env between readings of its set.
CHUNK = 500


class RangePlayer(Player):
    """Keeps the worst and the best return, which the test needs."""

    floor, ceiling = np.inf, -np.inf

    def play(self, weights: np.ndarray, n_episodes: int) -> tuple[np.ndarray, np.ndarray]:
        returns, descriptors = super().play(weights, n_episodes)
        self.floor, self.ceiling = min(self.floor, returns.min()), max(self.ceiling, returns.max())
        return returns, descriptors


class Verified(qd.Recheck):
    """Puts elites through CAMEO's test, until ten have passed."""

    player: RangePlayer
    losses, deterministic = 0.0, False

    def _test(self, cells: list[int]) -> None:
        weights = {cell: self._waiting.pop(cell).weights for cell in cells}
        seen = {cell: np.zeros(0) for cell in cells}
        while playing := list(seen)[: TEN - len(self.policies)]:
            player = self.player
            returns, descriptors = player.play(np.array([weights[cell] for cell in playing]), LOOK)
            verifier = Verifier(self.threshold, player.floor, player.ceiling, self.deterministic, MeanReturn())
            for cell, new, where in zip(playing, returns, descriptors, strict=True):
                seen[cell] = each = np.append(seen[cell], new)
                if (evidence := verifier.evidence(each, LOOK)) >= bar(self.losses, TEN):
                    self.policies.append(Policy(player.network, weights[cell]))
                    self._taken, self._bars[cell] = np.vstack([self._taken, where.mean(0)]), np.inf
                    del seen[cell]
                elif each.mean() < self.threshold or loss(evidence) > MAX_LOSS or len(each) >= MAX_EPISODES:
                    self.losses += loss(evidence)
                    del seen[cell], self._bars[cell]
        if len(self.policies) >= TEN:
            raise BudgetSpent


def cma_mae(task: Task, seed: int, budget: int) -> Cost | None:
    """What its first ten cost, or None if they take more than the budget."""
    tuned, envs = TUNED[task.name]["cma-mae"], [task.make() for _ in range(Run.width)]
    settings = replace(tuned, recheck=LOOK, share=tuned.share if tuned.recheck else 0.5)
    network = Network(envs[0], settings.hidden, settings.centre, task.scale or 1.0)

    def check(steps: int) -> None:
        if steps > budget:
            raise BudgetSpent

    assert task.threshold is not None
    recheck = Verified(settings, task.threshold, RangePlayer(envs, network, settings.describe, check, seed))
    recheck.deterministic = not tuned.recheck
    qd.compile_kernels("cma-mae", settings, network.n_weights)
    started = time.process_time()
    with suppress(BudgetSpent):
        qd.search(qd.make_scheduler("cma-mae", settings, network.n_weights, seed), recheck)
    return Cost(recheck.player.steps, time.process_time() - started) if len(recheck.policies) >= TEN else None


def cameo(task: Task, width: int, seed: int, budget: int) -> Cost | None:
    """The same for CAMEO, on a ``DummyVecEnv``."""
    env = make_vec_env(task.make, width, seed) if width > 1 else task.make()
    th.optim.Adam([th.zeros(1)])  # torch's first optimiser sets off imports, which no method is charged for
    stopwatch = Stopwatch()
    model = CAMEO("MlpPolicy", env, target_return=task.threshold, seed=seed, device="cpu")
    model.set_logger(Logger(None, [stopwatch]))
    with warnings.catch_warnings(action="ignore"):
        while stopwatch.to_ten is None and model.num_timesteps < budget:
            model.learn(CHUNK * max(width, 8), log_interval=1, reset_num_timesteps=False)
    return stopwatch.to_ten


def main(argv: Sequence[str] | None = None) -> None:
    """Print a line for each run."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=MAIN, metavar="TASK", help=", ".join(MAIN))
    parser.add_argument("--widths", type=int, nargs="*", default=[8], help="CAMEO's numbers of envs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=3_000_000, help="the most of one run")
    arguments = parser.parse_args(argv)
    th.set_num_threads(1)

    def show(name: str, cost: Cost | None) -> None:
        print(f"{name}: {f'{cost.steps:,} steps, {cost.cpu_seconds:.1f} s' if cost else 'fewer than ten'}", flush=True)

    for task in (TASKS[name] for name in arguments.tasks):
        for seed in arguments.seeds:
            show(f"{task.name}, seed {seed}, CMA-MAE", cma_mae(task, seed, arguments.steps))
            for width in arguments.widths:
                show(f"{task.name}, seed {seed}, CAMEO on {width}", cameo(task, width, seed, arguments.steps))


if __name__ == "__main__":
    main()
