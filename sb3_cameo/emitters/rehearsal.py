"""A search on a learned model of the env."""

from collections.abc import Sequence

import numpy as np

from sb3_cameo.archive.verdicts import Verdicts
from sb3_cameo.emitters.base import Emitter, Setup
from sb3_cameo.rehearsal.dynamics import Dynamics
from sb3_cameo.rehearsal.mirrors import Mirror, likely_mirrors
from sb3_cameo.rehearsal.model_search import Brief, ModelSearch
from sb3_cameo.rehearsal.prospects import Prospect, Simulator, farthest, positions_of
from sb3_cameo.rehearsal.walkers import Aim
from sb3_cameo.rollouts.features import MAX_WIDTH
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial

# Each imagined episode holds a copy of the sampled weights, and a generation plays a thousand episodes at once.
MAX_WEIGHTS, MAX_HORIZON = 8192, 10_000
# The model first learns after this many steps, and counts as mostly right once this share of its forecasts hold.
FIRST_LESSON, HIGH_TRUST = 4000, 0.7
# It learns again whenever the steps have grown by the first factor, or by the second while it is mostly right.
LESSON_GROWTH, LESSON_GROWTH_IF_RIGHT = 1.35, 2.0
# A lesson has an update for every so many steps so far, within these bounds.
STEPS_PER_UPDATE, MIN_UPDATES, MAX_UPDATES, MAX_UPDATES_IF_RIGHT = 40, 500, 4000, 1000
# Beyond this many real steps, imagined ones grow as their square root. At most this many are saved up.
FULL_RATE_STEPS, MAX_ALLOWANCE = 100_000, 1_000_000
# Effort falls, down to this share, once fewer than this share of the model's forecasts hold.
LEAST_EFFORT, FAIR_TRUST = 0.1, 0.3


class Rehearsal(Emitter):
    """
    Breeds policies on a learned model, and runs those that solve on it or are climbing.

    After each training, the best policy's image in each likely mirror is run too. If it solves, that mirror is used.
    The model is not saved.
    """

    name = "rehearsal"

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.doubt()

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        settings, actor = setup.settings, setup.actor
        small = max(actor.n_inputs, setup.features.action_width) <= MAX_WIDTH and actor.n_weights <= MAX_WEIGHTS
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
        self._taught_at = self._mirrored = 0
        self._allowance = 0.0
        self.interrupt()

    def interrupt(self) -> None:
        # The least that each trial should return, and the mirrors that are being tried.
        self._forecasts: dict[Trial, float] = {}
        self._mirrors: dict[Trial, Mirror] = {}

    def observe(self, trials: Sequence[Trial], status: Status) -> None:
        self.model.replay.observe([episode for trial in trials for episode in trial.whole_episodes])
        self.simulator.max_rise = max([self.simulator.max_rise, *(e.rise for trial in trials for e in trial.episodes)])
        earned = sum(trial.steps for trial in trials) * float(np.clip(self.trust / FAIR_TRUST, LEAST_EFFORT, 1))
        rate = self.setup.settings.rehearsal * min(1, FULL_RATE_STEPS / max(self.model.replay.n_seen, 1)) ** 0.5
        self._allowance = min(self._allowance + rate / status.thrift * earned, MAX_ALLOWANCE)

    def tell(self, trials: Sequence[Trial], status: Status) -> None:
        for trial in trials:
            gained = trial.episodes[0].total_reward
            if (mirror := self._mirrors.pop(trial, None)) is None:
                self.trust += ((gained >= self._forecasts.pop(trial, np.inf)) - self.trust) / 16
            elif status.now is not None and gained >= status.now.level:
                self.model_search.mirrors.append(mirror)

    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        if (now := status.now) is None or self.model.replay.horizon > MAX_HORIZON or not self._teach():
            return []
        aimed = status.spreading_share or self.setup.settings.target_return is not None
        level, work = now.level if aimed else np.inf, self.simulator.work
        while self._allowance > self.simulator.work - work:
            self.model_search.breed(self._brief(now, level, status))
        self._allowance -= self.simulator.work - work
        trials, slack = [], 0.1 * status.archive.gap
        for prospect in [*self._solvers(now, level, n_episodes), *self._climbers(level)][:n_episodes]:
            prospect.tried = True
            trials.append(trial := Trial(prospect.weights))
            self._forecasts[trial] = prospect.mean - prospect.spread - slack
        return trials + (self._images(now) if level < np.inf else [])

    def _teach(self) -> bool:
        """Train the model if that is due, and return whether it has ever been."""
        replay, right = self.model.replay, self.trust > HIGH_TRUST
        growth, most = (LESSON_GROWTH_IF_RIGHT, MAX_UPDATES_IF_RIGHT) if right else (LESSON_GROWTH, MAX_UPDATES)
        if replay.informative and replay.n_seen >= max(FIRST_LESSON, growth * self._taught_at):
            self.model.train(int(np.clip(replay.n_seen / STEPS_PER_UPDATE, MIN_UPDATES, most)))
            self._taught_at = replay.n_seen
        return self.model.version > 0

    def _brief(self, now: Verdicts, level: float, status: Status) -> Brief:
        leads = [each.weights for each in status.leaders(self.setup.actor)] or [self.setup.basis.origin]
        scale = now.positions.scale
        known = now.positions.behaviours[now.good] * scale
        return Brief(level, 0.02 * status.archive.gap, status.spreading_share, leads, known, scale)

    def _solvers(self, now: Verdicts, level: float, n: int) -> list[Prospect]:
        """Those furthest from the archive, for their margins."""
        solvers = [each for each in self.model_search.solvers if not each.tried and each.worth > level]
        points, known = positions_of(solvers, now.positions.scale), now.positions.behaviours[now.good]
        margins = np.array([each.worth - level for each in solvers])
        return [solvers[row] for row in farthest(points, known, n, now.positions.radius, margins)]

    def _climbers(self, level: float) -> list[Prospect]:
        bests = [walker.best for walker in self.model_search.walkers if walker.aim is not Aim.SPREAD]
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
