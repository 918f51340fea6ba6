"""The search on the learned model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_cameo.archive.behaviour import crowding, squared_distances
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rehearsal.mirrors import Mirror
from sb3_cameo.rehearsal.simulator import Individual, Simulator, farthest, positions_of, squared_gaps
from sb3_cameo.rehearsal.strategy import Aim, Strategy

N_STRATEGIES = 6
# A generation evaluates the strategies and the most unusual children that solve: this many, on this many episodes.
N_FINALISTS, N_EPISODES = 36, 10
# Where there are mirrors, this many of the finalists are images of solvers.
N_IMAGES = 6
# Most solvers kept, and how close one may be to a better one.
MAX_SOLVERS, SOLVER_RADIUS = 600, 0.04
# A strategy spreads for about this many generations, from the least crowded of this many solvers.
LIFE, TOURNAMENT = 12, 6
# On hard starts even good policies fall short, so this share of its children always counts as solving.
SOLVING_SHARE = 0.6
# With fewer clearly new solvers than this in a generation, half as many strategies spread.
FEW_FINDS = 0.4
# A climbing strategy ends after this many generations without gain. Below the level, that is a dead end.
PATIENCE, N_DEAD_ENDS = 5, 12
# How far the search for other ways keeps from solvers and dead ends.
APART = 0.6


class Objective(NamedTuple):
    """
    How the real search stands.

    :param level: The worth of a solver; infinite while only climbing is wanted
    :param slack: A difference in return that does not matter
    :param share: The share of strategies that should spread
    :param leads: The weights of real policies to climb from
    :param sent: The imagined behaviours of the individuals that are in the archive
    :param scale: What to divide behaviours by
    """

    level: float
    slack: float
    share: float
    leads: Sequence[np.ndarray]
    sent: np.ndarray
    scale: np.ndarray


class ModelSearch:
    """
    Keeps *solvers*, which clear the level on the model, and strategies that spread from them or climb.

    Some climb from scratch and away from the solvers, so that a way to the goal that needs a climb of its own gets one.

    :param bases: The coordinates in which policies may move
    """

    def __init__(self, simulator: Simulator, bases: Sequence[Basis], rng: np.random.Generator):
        self.simulator, self.bases, self.rng = simulator, bases, rng
        #: The best come first.
        self.solvers: list[Individual] = []
        self.strategies: list[Strategy] = []
        #: Each comes once for every time that it held in the real env.
        self.mirrors: list[Mirror] = []
        self._dead_ends: list[Individual] = []
        self._spreading_step, self._finds, self._turn = 0.3, 1.0, 0

    def step(self, objective: Objective) -> None:
        """Run one generation."""
        level, scale = objective.level, objective.scale
        known = np.vstack([objective.sent / scale, positions_of(self.solvers, scale)])
        strategies = self._recruit(objective, known)
        offspring = np.array([strategy.children(self.rng) for strategy in strategies])
        returns, behaviours = self.simulator.screen(offspring, np.array([strategy.usual for strategy in strategies]))
        for strategy, gained, positions in zip(strategies, returns, behaviours / scale, strict=True):
            self._steer(strategy, gained, positions, objective, known)

        able = returns >= level
        chosen = offspring[able][farthest(behaviours[able] / scale, known, N_FINALISTS - len(strategies))]
        if images := self._images(scale):
            chosen = np.vstack([chosen[: -len(images)], images])
        weights = np.vstack([*(strategy.basis.to_weights(strategy.position) for strategy in strategies), chosen])
        usual = np.array([strategy.usual for strategy in strategies] + [level] * len(chosen))
        finalists = self.simulator.evaluate(weights, usual, N_EPISODES)
        for strategy, individual in zip(strategies, finalists, strict=False):
            self._review(strategy, individual, objective)
        if level < np.inf:
            solvers = [individual for individual in finalists if individual.worth >= level]
            self._finds += (len(farthest(positions_of(solvers, scale), known, 4, 2 * SOLVER_RADIUS)) - self._finds) / 8
            self.solvers = _thinned([each for each in self.solvers if each.worth >= level] + solvers, scale)

    def _images(self, scale: np.ndarray) -> list[np.ndarray]:
        """The weights of mirror images of some solvers that lie far apart."""
        if not (self.mirrors and self.solvers):
            return []
        points, rng = positions_of(self.solvers, scale), self.rng
        originals = [self.solvers[row] for row in farthest(points, points[:0], N_IMAGES, 0, rng.random(len(points)))]
        mirrors = [self.mirrors[index] for index in rng.integers(len(self.mirrors), size=len(originals))]
        actor = self.simulator.actor
        return [mirror.image(actor, solver.weights) for mirror, solver in zip(mirrors, originals, strict=True)]

    def _recruit(self, objective: Objective, known: np.ndarray) -> list[Strategy]:
        """Replace the strategies that have ended, and make room for those that should spread."""
        rng, share = self.rng, objective.share if self._finds > FEW_FINDS else objective.share / 2
        strategies = sorted(
            (w for w in self.strategies if w.life > 0), key=lambda w: (w.aim is not Aim.SPREAD, -w.record)
        )
        n_spreading = min(round(share * N_STRATEGIES), N_STRATEGIES - 1) if self.solvers else 0
        missing = max(n_spreading - sum(strategy.aim is Aim.SPREAD for strategy in strategies), 0)
        del strategies[N_STRATEGIES - missing :]
        for _ in range(missing):
            rivals = [self.solvers[index] for index in rng.integers(len(self.solvers), size=TOURNAMENT)]
            parent = rivals[crowding(squared_distances(positions_of(rivals, objective.scale), known)).argmin()]
            life = int(rng.integers(LIFE // 2, 3 * LIFE // 2))
            strategies.append(strategy := self._strategy(Aim.SPREAD, parent.weights, self._spreading_step, life))
            strategy.usual, strategy.best = objective.level, parent
        while len(strategies) < N_STRATEGIES:
            strategies.append(
                self._climber(objective, known, any(strategy.aim is Aim.REFINE for strategy in strategies))
            )
        self.strategies = strategies
        return strategies

    def _climber(self, objective: Objective, known: np.ndarray, refining: bool) -> Strategy:
        """By turns one that refines a good policy, and one that looks for another way."""
        rng, self._turn = self.rng, self._turn + 1
        if self._turn % 2 and not (self.solvers and refining):
            best = self.solvers[0].weights if self.solvers and rng.random() < 0.5 else rng.choice(objective.leads)
            return self._strategy(Aim.REFINE, best, 0.15, PATIENCE)
        far = squared_gaps(positions_of(self._dead_ends, objective.scale), known) > APART**2
        if far.any() and rng.random() < 1 / 3:
            # The model may have learned since that there is a way on.
            lead = max((self._dead_ends[index] for index in np.flatnonzero(far)), key=lambda end: end.worth)
            self._dead_ends.remove(lead)
            return self._strategy(Aim.SEEK, lead.weights, 0.1, 2 * PATIENCE)
        basis = self.bases[int(rng.integers(len(self.bases)))]
        return Strategy(
            Aim.SEEK if rng.random() < 0.5 else Aim.ROAM, basis, np.zeros(basis.actor.n_weights), 1, PATIENCE
        )

    def _strategy(self, aim: Aim, weights: np.ndarray, step: float, life: int) -> Strategy:
        basis = self.bases[self.bases[0].nearest_variants(weights[None])[0]]
        return Strategy(aim, basis, basis.to_positions(weights), step, life)

    def _steer(
        self, strategy: Strategy, returns: np.ndarray, positions: np.ndarray, objective: Objective, known: np.ndarray
    ) -> None:
        """Rank a strategy's children by its aim, and move it."""
        faults, costs = np.zeros(len(returns)), -returns
        if strategy.aim is Aim.SPREAD and (strategy.latest is None or strategy.latest.mean >= objective.level):
            faults[returns < min(objective.level, np.quantile(returns, 1 - SOLVING_SHARE))] = 1
            costs = np.where(faults, costs, crowding(squared_distances(positions, known)) if len(known) else 0)
        elif strategy.aim in (Aim.SEEK, Aim.ROAM):
            avoided = np.vstack(
                [known, positions_of(self._dead_ends if strategy.aim is Aim.ROAM else [], objective.scale)]
            )
            faults = np.maximum(APART**2 - squared_gaps(positions, avoided), 0)
        strategy.advance(faults, costs)
        strategy.usual = min(objective.level, float(np.quantile(returns[faults == faults.min()], 0.75)))

    def _review(self, strategy: Strategy, individual: Individual, objective: Objective) -> None:
        """Take in the evaluation of a strategy's new position."""
        strategy.latest, strategy.life = individual, strategy.life - 1
        if strategy.aim is Aim.SPREAD:
            assert strategy.best is not None
            if individual.mean >= objective.level:
                strategy.best = individual
            elif individual.mean < objective.level - strategy.best.spread - objective.slack:
                strategy.retreat()
            self._spreading_step *= (strategy.step / self._spreading_step) ** 0.1
            return
        if individual.worth > strategy.record:
            strategy.best, strategy.life = individual, PATIENCE
        if individual.worth >= objective.level:
            strategy.life *= strategy.aim is Aim.REFINE
        elif not strategy.life and strategy.best is not None:
            ends = [strategy.best, *self._dead_ends]
            positions = positions_of(ends, objective.scale)
            near = squared_gaps(positions, positions[:1]) < (APART / 2) ** 2
            same, others = ([ends[index] for index in np.flatnonzero(part)] for part in (near, ~near))
            self._dead_ends = [max(same, key=lambda end: end.worth), *others][:N_DEAD_ENDS]


def _thinned(individuals: list[Individual], scale: np.ndarray) -> list[Individual]:
    """The best first. Of the closest two the worse leaves, until none are too close or too many."""
    if not individuals:
        return []
    individuals = sorted(individuals, key=lambda individual: -individual.worth)
    positions, order = positions_of(individuals, scale), np.arange(len(individuals))
    to_better = np.where(order < order[:, None], squared_distances(positions, positions), np.inf)
    gaps, kept = to_better.min(1), np.ones(len(individuals), bool)
    while gaps.min() < SOLVER_RADIUS**2 or kept.sum() > MAX_SOLVERS:
        row = gaps.argmin()
        freed = np.flatnonzero((to_better[:, row] == gaps) & np.isfinite(gaps))
        kept[row], to_better[:, row] = False, np.inf
        gaps[freed], gaps[row] = to_better[freed].min(1), np.inf
    return [individual for individual, keep in zip(individuals, kept, strict=True) if keep]
