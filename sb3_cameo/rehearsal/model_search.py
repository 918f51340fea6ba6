"""The search on the learned model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_cameo.archive.behaviour import crowding, squared_distances
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rehearsal.mirrors import Mirror
from sb3_cameo.rehearsal.prospects import Prospect, Simulator, farthest, positions_of, squared_gaps
from sb3_cameo.rehearsal.walkers import Aim, Walker

N_WALKERS = 6
# In a generation, the walkers and the most unusual children that solve are appraised: this many, on this many episodes.
N_FINALISTS, APPRAISAL = 36, 10
# Where there are mirrors, this many of the finalists are images of solvers.
N_IMAGES = 6
# Most solvers kept, and how close one may be to a better one.
MAX_SOLVERS, SOLVER_RADIUS = 600, 0.04
# A walker spreads for about this many generations, from the least crowded of this many solvers.
LIFE, TOURNAMENT = 12, 6
# On hard starts even good policies fall short, so this share of its children always counts as solving.
SOLVING_SHARE = 0.6
# With fewer clearly new solvers than this in a generation, half as many walkers spread.
FEW_FINDS = 0.4
# A climbing walker ends after this many generations without gain. Below the level, that is a dead end.
PATIENCE, N_DEAD_ENDS = 5, 12
# How far the search for other ways keeps from solvers and dead ends.
APART = 0.6


class Brief(NamedTuple):
    """
    How the real search stands.

    :param level: The worth of a solver; infinite while only climbing is wanted
    :param slack: A difference in return that does not matter
    :param share: The share of walkers that should spread
    :param leads: The weights of real policies to climb from
    :param sent: The imagined behaviours of the prospects that are in the archive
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
    Keeps *solvers*, which clear the level on the model, and walkers that spread from them or climb.

    Some climb from scratch and away from the solvers, so that a way to the goal that needs a climb of its own gets one.

    :param bases: The coordinates in which policies may move
    """

    def __init__(self, simulator: Simulator, bases: Sequence[Basis], rng: np.random.Generator):
        self.simulator, self.bases, self.rng = simulator, bases, rng
        #: The best come first.
        self.solvers: list[Prospect] = []
        self.walkers: list[Walker] = []
        #: Each comes once for every time that it held in the real env.
        self.mirrors: list[Mirror] = []
        self._dead_ends: list[Prospect] = []
        self._spreading_step, self._finds, self._turn = 0.3, 1.0, 0

    def breed(self, brief: Brief) -> None:
        """Run one generation."""
        level, scale = brief.level, brief.scale
        known = np.vstack([brief.sent / scale, positions_of(self.solvers, scale)])
        walkers = self._recruit(brief, known)
        broods = np.array([walker.children(self.rng) for walker in walkers])
        returns, behaviours = self.simulator.glimpse(broods, np.array([walker.usual for walker in walkers]))
        for walker, gained, positions in zip(walkers, returns, behaviours / scale, strict=True):
            self._steer(walker, gained, positions, brief, known)

        able = returns >= level
        chosen = broods[able][farthest(behaviours[able] / scale, known, N_FINALISTS - len(walkers))]
        if images := self._images(scale):
            chosen = np.vstack([chosen[: -len(images)], images])
        weights = np.vstack([*(walker.basis.to_weights(walker.position) for walker in walkers), chosen])
        usual = np.array([walker.usual for walker in walkers] + [level] * len(chosen))
        finalists = self.simulator.appraise(weights, usual, APPRAISAL)
        for walker, prospect in zip(walkers, finalists, strict=False):
            self._review(walker, prospect, brief)
        if level < np.inf:
            solvers = [prospect for prospect in finalists if prospect.worth >= level]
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

    def _recruit(self, brief: Brief, known: np.ndarray) -> list[Walker]:
        """Replace the walkers that have ended, and make room for those that should spread."""
        rng, share = self.rng, brief.share if self._finds > FEW_FINDS else brief.share / 2
        walkers = sorted((w for w in self.walkers if w.life > 0), key=lambda w: (w.aim is not Aim.SPREAD, -w.record))
        n_spreading = min(round(share * N_WALKERS), N_WALKERS - 1) if self.solvers else 0
        missing = max(n_spreading - sum(walker.aim is Aim.SPREAD for walker in walkers), 0)
        del walkers[N_WALKERS - missing :]
        for _ in range(missing):
            rivals = [self.solvers[index] for index in rng.integers(len(self.solvers), size=TOURNAMENT)]
            parent = rivals[crowding(squared_distances(positions_of(rivals, brief.scale), known)).argmin()]
            life = int(rng.integers(LIFE // 2, 3 * LIFE // 2))
            walkers.append(walker := self._walker(Aim.SPREAD, parent.weights, self._spreading_step, life))
            walker.usual, walker.best = brief.level, parent
        while len(walkers) < N_WALKERS:
            walkers.append(self._climber(brief, known, any(walker.aim is Aim.REFINE for walker in walkers)))
        self.walkers = walkers
        return walkers

    def _climber(self, brief: Brief, known: np.ndarray, refining: bool) -> Walker:
        """By turns one that refines a good policy, and one that looks for another way."""
        rng, self._turn = self.rng, self._turn + 1
        if self._turn % 2 and not (self.solvers and refining):
            best = self.solvers[0].weights if self.solvers and rng.random() < 0.5 else rng.choice(brief.leads)
            return self._walker(Aim.REFINE, best, 0.15, PATIENCE)
        far = squared_gaps(positions_of(self._dead_ends, brief.scale), known) > APART**2
        if far.any() and rng.random() < 1 / 3:
            # The model may have learned since that there is a way on.
            lead = max((self._dead_ends[index] for index in np.flatnonzero(far)), key=lambda end: end.worth)
            self._dead_ends.remove(lead)
            return self._walker(Aim.SEEK, lead.weights, 0.1, 2 * PATIENCE)
        basis = self.bases[int(rng.integers(len(self.bases)))]
        return Walker(Aim.SEEK if rng.random() < 0.5 else Aim.ROAM, basis, np.zeros(basis.actor.n_weights), 1, PATIENCE)

    def _walker(self, aim: Aim, weights: np.ndarray, step: float, life: int) -> Walker:
        basis = self.bases[self.bases[0].nearest_variants(weights[None])[0]]
        return Walker(aim, basis, basis.to_positions(weights), step, life)

    def _steer(
        self, walker: Walker, returns: np.ndarray, positions: np.ndarray, brief: Brief, known: np.ndarray
    ) -> None:
        """Rank a walker's children by its aim, and move it."""
        faults, costs = np.zeros(len(returns)), -returns
        if walker.aim is Aim.SPREAD and (walker.latest is None or walker.latest.mean >= brief.level):
            faults[returns < min(brief.level, np.quantile(returns, 1 - SOLVING_SHARE))] = 1
            costs = np.where(faults, costs, crowding(squared_distances(positions, known)) if len(known) else 0)
        elif walker.aim in (Aim.SEEK, Aim.ROAM):
            avoided = np.vstack([known, positions_of(self._dead_ends if walker.aim is Aim.ROAM else [], brief.scale)])
            faults = np.maximum(APART**2 - squared_gaps(positions, avoided), 0)
        walker.advance(faults, costs)
        walker.usual = min(brief.level, float(np.quantile(returns[faults == faults.min()], 0.75)))

    def _review(self, walker: Walker, prospect: Prospect, brief: Brief) -> None:
        """Take in the appraisal of a walker's new position."""
        walker.latest, walker.life = prospect, walker.life - 1
        if walker.aim is Aim.SPREAD:
            assert walker.best is not None
            if prospect.mean >= brief.level:
                walker.best = prospect
            elif prospect.mean < brief.level - walker.best.spread - brief.slack:
                walker.retreat()
            self._spreading_step *= (walker.step / self._spreading_step) ** 0.1
            return
        if prospect.worth > walker.record:
            walker.best, walker.life = prospect, PATIENCE
        if prospect.worth >= brief.level:
            walker.life *= walker.aim is Aim.REFINE
        elif not walker.life and walker.best is not None:
            ends = [walker.best, *self._dead_ends]
            positions = positions_of(ends, brief.scale)
            near = squared_gaps(positions, positions[:1]) < (APART / 2) ** 2
            same, others = ([ends[index] for index in np.flatnonzero(part)] for part in (near, ~near))
            self._dead_ends = [max(same, key=lambda end: end.worth), *others][:N_DEAD_ENDS]


def _thinned(prospects: list[Prospect], scale: np.ndarray) -> list[Prospect]:
    """The best first. Of the closest two the worse leaves, until none are too close or too many."""
    if not prospects:
        return []
    prospects = sorted(prospects, key=lambda prospect: -prospect.worth)
    positions, order = positions_of(prospects, scale), np.arange(len(prospects))
    to_better = np.where(order < order[:, None], squared_distances(positions, positions), np.inf)
    gaps, kept = to_better.min(1), np.ones(len(prospects), bool)
    while gaps.min() < SOLVER_RADIUS**2 or kept.sum() > MAX_SOLVERS:
        row = gaps.argmin()
        freed = np.flatnonzero((to_better[:, row] == gaps) & np.isfinite(gaps))
        kept[row], to_better[:, row] = False, np.inf
        gaps[freed], gaps[row] = to_better[freed].min(1), np.inf
    return [prospect for prospect, keep in zip(prospects, kept, strict=True) if keep]
