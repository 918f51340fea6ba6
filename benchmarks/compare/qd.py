"""pyribs' CMA-MAE and MAP-Elites, with a re-check of their elites that is paid from the same budget."""

from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
from ribs.archives import GridArchive
from ribs.emitters import EvolutionStrategyEmitter, IsoLineEmitter
from ribs.schedulers import Scheduler

from benchmarks.compare.network import Network, Player, Policy
from benchmarks.compare.qd_settings import Settings
from benchmarks.compare.recorder import Recorder

# Elites that are re-checked together, and the most stages at which one may be dropped.
GROUP, STAGES = 8, 4


class Elite(NamedTuple):
    """The best candidate of a cell, by its episodes in the search."""

    objective: float
    descriptor: np.ndarray
    weights: np.ndarray


class Recheck:
    """
    Turns the elites that reach the threshold into a set, as the search goes on, so that there is a set at any time.

    A policy that passes stays in the set. One that fails frees its cell for the next candidate, however lucky it was.
    """

    def __init__(self, settings: Settings, threshold: float, player: Player):
        self.settings, self.threshold, self.player = settings, threshold, player
        self.policies: list[Policy] = []
        self.steps = 0
        self._waiting: dict[int, Elite] = {}
        self._bars: dict[int, float] = {}
        self._taken = np.full((1, len(settings.axes)), 2.0)

    def offer(self, cell: int, elite: Elite) -> None:
        """Take in a candidate if it is the best of its cell. On a deterministic task it joins the set at once."""
        if elite.objective >= self.threshold and elite.objective > self._bars.get(cell, -np.inf):
            self._bars[cell] = elite.objective
            if self.settings.recheck:
                self._waiting[cell] = elite
            else:
                self.policies.append(Policy(self.player.network, elite.weights))

    def spend(self) -> None:
        """Re-check waiting elites until that has had its share of the steps."""
        while self._waiting and self.steps < self.settings.share * self.player.steps:
            before = self.player.steps
            self._test(self._choose())
            self.steps += self.player.steps - before

    def _choose(self) -> list[int]:
        """The cells with the best elites, or those furthest from the set and from each other."""
        cells = list(self._waiting)
        if self.settings.best_first:
            return sorted(cells, key=lambda cell: -self._waiting[cell].objective)[:GROUP]
        points = np.array([elite.descriptor for elite in self._waiting.values()])
        gaps, chosen = np.linalg.norm(points[:, None] - self._taken, axis=-1).min(1), []
        for _ in cells[:GROUP]:
            chosen.append(cells[row := gaps.argmax()])
            gaps = np.minimum(gaps, np.linalg.norm(points - points[row], axis=-1))
            gaps[row] = -1
        return chosen

    def _test(self, cells: list[int]) -> None:
        """Drop an elite once its mean falls short. To pass, it must clear the threshold by ``margin`` errors."""
        elites = [self._waiting.pop(cell) for cell in cells]
        weights, alive = np.array([elite.weights for elite in elites]), np.arange(len(cells))
        returns = np.zeros((len(cells), self.settings.recheck))
        descriptors = np.zeros((*returns.shape, len(self.settings.axes)))
        for stage in np.array_split(np.arange(self.settings.recheck), min(STAGES, self.settings.recheck)):
            if len(alive):
                now = np.ix_(alive, stage)
                returns[now], descriptors[now] = self.player.play(weights[alive], len(stage))
                alive = alive[returns[alive, : stage[-1] + 1].mean(1) >= self.threshold]
        lower = returns.mean(1) - self.settings.margin * returns.std(1) / np.sqrt(self.settings.recheck)
        for row, cell in enumerate(cells):
            if row in alive and lower[row] >= self.threshold:
                self.policies.append(Policy(self.player.network, weights[row]))
                self._taken, self._bars[cell] = np.vstack([self._taken, descriptors[row].mean(0)]), np.inf
            else:
                del self._bars[cell]


def make_scheduler(method: str, settings: Settings, n_weights: int, seed: int) -> Scheduler:
    """Assemble pyribs' archive and emitters as its tutorials do. Descriptors lie in the unit cube."""
    rng = np.random.default_rng(seed)
    grid: dict[str, Any] = {"dims": [axis.cells for axis in settings.axes], "ranges": [(0, 1)] * len(settings.axes)}
    shared: dict[str, Any] = {"batch_size": settings.batch}
    if method == "cma-mae":
        grid |= {"learning_rate": settings.learning_rate, "threshold_min": settings.floor}
        shared |= {"x0": np.zeros(n_weights), "sigma0": settings.sigma, "es": settings.strategy}
        shared |= {"ranker": "imp", "selection_rule": "mu", "restart_rule": settings.restart}
    else:
        shared |= {"iso_sigma": settings.sigma, "line_sigma": settings.line_sigma}
        shared |= {"initial_solutions": rng.standard_normal((settings.n_initial, n_weights))}
    archive = GridArchive(solution_dim=n_weights, seed=seed, **grid)
    kind: Any = EvolutionStrategyEmitter if method == "cma-mae" else IsoLineEmitter
    return Scheduler(archive, [kind(archive, seed=s, **shared) for s in rng.integers(2**31, size=settings.emitters)])


def compile_kernels(method: str, settings: Settings, n_weights: int) -> None:
    """A first generation makes Numba compile pyribs' kernels, which the peer is not charged for."""
    scheduler = make_scheduler(method, settings, n_weights, 0)
    n = len(scheduler.ask())
    scheduler.tell(np.arange(n) + settings.floor + 1.0, np.zeros((n, len(settings.axes))))


def search(scheduler: Scheduler, recheck: Recheck) -> None:
    """Ask, play, tell and re-check, until the player is interrupted."""
    while True:
        candidates = scheduler.ask()
        played = recheck.player.play(candidates, recheck.settings.episodes)
        objectives, descriptors = (each.mean(1) for each in played)
        scheduler.tell(objectives, descriptors)
        cells = cast(GridArchive, scheduler.archive).index_of(descriptors).tolist()
        for cell, objective, descriptor, weights in zip(cells, objectives, descriptors, candidates, strict=True):
            recheck.offer(cell, Elite(objective, descriptor, weights))
        recheck.spend()


def run(method: str, settings: Settings, envs: list[gym.Env], seed: int, recorder: Recorder) -> None:
    """Search until the budget is spent."""
    task = recorder.task
    assert task.threshold is not None
    network = Network(envs[0], settings.hidden, settings.centre, task.scale or 1.0)
    compile_kernels(method, settings, network.n_weights)
    recheck = Recheck(settings, task.threshold, Player(envs, network, settings.describe, recorder.advance, seed))
    recorder.start(lambda: [recorder.judge(policy, policy.weights.tobytes()) for policy in recheck.policies])
    search(make_scheduler(method, settings, network.n_weights, seed), recheck)
