"""A search on a learned model of the env."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sb3_cameo.archive.generator import Centre
from sb3_cameo.archive.verdicts import Verdicts
from sb3_cameo.emitters.base import Emitter, Setup
from sb3_cameo.rehearsal.dynamics import Dynamics
from sb3_cameo.rehearsal.mirrors import Mirror, likely_mirrors
from sb3_cameo.rehearsal.model_search import ModelSearch, Objective
from sb3_cameo.rehearsal.simulator import Individual, Simulator, farthest, positions_of
from sb3_cameo.rehearsal.strategy import Aim
from sb3_cameo.rollouts.features import MAX_WIDTH
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial


@dataclass(frozen=True)
class RehearsalSettings:
    """
    :param max_weights: Each imagined episode holds a copy of the weights, and a thousand are played at once
    :param max_horizon: Beyond this many steps, one generation takes too long
    :param learning_starts: The env steps before the model is first fitted, so that a trivial task never pays for it
    :param trust: The shares of its forecasts that must hold for full effort, and for it to count as mostly right
    :param least_effort: The share of its effort that a model keeps however wrong it is, since more steps may mend it
    :param refit_growth: It is fitted again once the steps have grown by the first factor; if mostly right, the second
    :param steps_per_update: A fit has an update for this many steps so far
    :param min_updates: But at least this many; likewise ``max_updates``, whose second is for a model that is right
    :param full_rate_steps: Beyond this many real steps, imagined ones grow as their square root, for they find less
    :param max_allowance: The most imagined steps that are saved up, which bounds a pause in the stepping
    """

    max_weights: int = 8192
    max_horizon: int = 10_000
    learning_starts: int = 4000
    trust: tuple[float, float] = (0.3, 0.7)
    least_effort: float = 0.1
    refit_growth: tuple[float, float] = (1.35, 2.0)
    steps_per_update: int = 40
    min_updates: int = 500
    max_updates: tuple[int, int] = (4000, 1000)
    full_rate_steps: int = 100_000
    max_allowance: int = 1_000_000


class Rehearsal(Emitter):
    """
    Evolves policies on a learned model, and runs those that solve on it or are climbing.

    After each training, the best policy's image in each likely mirror is run too. If it solves, that mirror is used.
    The model is not saved.
    """

    name = "rehearsal"
    settings = RehearsalSettings()

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.doubt()

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        settings, actor = setup.settings, setup.actor
        small = max(actor.n_inputs, setup.features.action_width) <= MAX_WIDTH
        small &= actor.n_weights <= cls.settings.max_weights
        # The model gives neither the infos that a cost reads nor the episodes that the user's descriptor does.
        costs = settings.utility.cost_weight or settings.limits
        plain = not (actor.indexed or actor.embeds or settings.behaviour or costs)
        return bool(settings.rehearsal) and small and plain

    def doubt(self) -> None:
        setup = self.setup
        self.model = Dynamics(setup.features, self.rng)
        self.simulator = Simulator(self.model, setup.actor, setup.behaviours, setup.settings.utility)
        self.model_search = ModelSearch(self.simulator, setup.basis.variants, self.rng)
        #: The recent share of its policies that did as forecast.
        self.trust = 0.5
        self._fitted_at = self._mirrored = 0
        self._allowance = 0.0
        self.interrupt()

    def interrupt(self) -> None:
        # The least that each trial should return, and the mirrors that are being tried.
        self._forecasts: dict[Trial, float] = {}
        self._mirrors: dict[Trial, Mirror] = {}

    def observe(self, trials: Sequence[Trial], status: Status) -> None:
        self.model.replay.observe([episode for trial in trials for episode in trial.whole_episodes])
        self.simulator.max_rise = max([self.simulator.max_rise, *(e.rise for trial in trials for e in trial.episodes)])
        settings, n_steps = self.settings, sum(trial.steps for trial in trials)
        effort = float(np.clip(self.trust / settings.trust[0], settings.least_effort, 1)) / status.work_divisor
        rate = (
            self.setup.settings.rehearsal * min(1, settings.full_rate_steps / max(self.model.replay.n_seen, 1)) ** 0.5
        )
        self._allowance = min(self._allowance + rate * effort * n_steps, settings.max_allowance)

    def tell(self, trials: Sequence[Trial], status: Status) -> None:
        for trial in trials:
            gained = trial.episodes[0].total_reward
            if (mirror := self._mirrors.pop(trial, None)) is None:
                self.trust += ((gained >= self._forecasts.pop(trial, np.inf)) - self.trust) / 16
            elif status.now is not None and gained >= status.now.level:
                self.model_search.mirrors.append(mirror)

    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        if (
            (now := status.now) is None
            or self.model.replay.horizon > self.settings.max_horizon
            or not self._fit(status)
        ):
            return []
        aimed = status.spreading_share or self.setup.settings.target_return is not None
        level, work = now.level if aimed else np.inf, self.simulator.work
        while self._allowance > self.simulator.work - work:
            self.model_search.step(self._objective(now, level, status))
        self._allowance -= self.simulator.work - work
        trials, slack = [], 0.1 * status.archive.gap
        for individual in [*self._solvers(now, level, n_episodes), *self._climbers(level)][:n_episodes]:
            individual.tried = True
            trials.append(trial := Trial(individual.weights))
            self._forecasts[trial] = individual.mean - individual.spread - slack
        return trials + (self._images(now) if level < np.inf else [])

    def suggest(self, status: Status) -> Sequence[Centre]:
        if self.trust <= self.settings.trust[1]:
            return []
        new = [each for each in self.model_search.solvers if not each.suggested and each.worth >= status.enough]
        for individual in new:
            individual.suggested = True
        return [Centre(self.setup.actor, each.weights, each.behaviour.astype(np.float32)) for each in new]

    def _fit(self, status: Status) -> bool:
        """Train the model if that is due, and return whether it has ever been."""
        replay, settings, right = self.model.replay, self.settings, bool(self.trust > self.settings.trust[1])
        due = max(settings.learning_starts * status.work_divisor, settings.refit_growth[right] * self._fitted_at)
        if replay.informative and replay.n_seen >= due:
            n_updates = replay.n_seen // (settings.steps_per_update * status.work_divisor)
            self.model.train(int(np.clip(n_updates, settings.min_updates, settings.max_updates[right])))
            self._fitted_at = replay.n_seen
        return self.model.version > 0

    def _objective(self, now: Verdicts, level: float, status: Status) -> Objective:
        leads = [each.weights for each in status.leaders(self.setup.actor)] or [self.setup.basis.origin]
        scale = now.positions.scale
        known = now.positions.behaviours[now.good] * scale
        return Objective(level, 0.02 * status.archive.gap, status.spreading_share, leads, known, scale)

    def _solvers(self, now: Verdicts, level: float, n: int) -> list[Individual]:
        """Those furthest from the archive, for their margins."""
        solvers = [each for each in self.model_search.solvers if not each.tried and each.worth > level]
        points, known = positions_of(solvers, now.positions.scale), now.positions.behaviours[now.good]
        margins = np.array([each.worth - level for each in solvers])
        return [solvers[row] for row in farthest(points, known, n, now.positions.radius, margins)]

    def _climbers(self, level: float) -> list[Individual]:
        bests = [strategy.best for strategy in self.model_search.strategies if strategy.aim is not Aim.SPREAD]
        return [best for best in bests if best is not None and not best.tried and best.worth < level]

    def _images(self, now: Verdicts) -> list[Trial]:
        actor = self.setup.actor
        good = [now.candidates[row] for row in now.good if now.candidates[row].actor is actor]
        # A mirror acts on observations, which shared layers would hide from the sampled ones.
        if self._mirrored == self.model.version or not good or actor.has_trunk:
            return []
        self._mirrored, weights = self.model.version, max(good, key=lambda each: len(each.returns)).evidence.weights
        trials = {Trial(mirror.image(actor, weights)): mirror for mirror in likely_mirrors(self.model)}
        self._mirrors |= trials
        return list(trials)
