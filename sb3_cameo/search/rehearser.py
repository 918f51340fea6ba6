"""How much work goes to the learned model, and how many real steps to what it suggests."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from sb3_cameo.archive.archive import Archive
from sb3_cameo.archive.behaviour import Behaviours
from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.standings import MIN_EPISODES, Standings
from sb3_cameo.rehearsal.breeder import Breeder, Brief
from sb3_cameo.rehearsal.dynamics import Dynamics
from sb3_cameo.rehearsal.mirrors import Mirror, likely_mirrors
from sb3_cameo.rehearsal.prospects import Simulator
from sb3_cameo.rehearsal.shortlist import Shortlist, episodes_to_pass
from sb3_cameo.rehearsal.walkers import Aim
from sb3_cameo.rollouts.features import MAX_WIDTH
from sb3_cameo.search.adaptive import AdaptiveChains
from sb3_cameo.search.chains import Chains
from sb3_cameo.search.examiner import Examiner
from sb3_cameo.search.outlook import A_FEW, Outlook
from sb3_cameo.search.trials import Purpose, Trial

# Each imagined episode holds a copy of the sampled weights, and a generation plays a thousand episodes at once.
MAX_WEIGHTS, MAX_HORIZON = 8192, 10_000
# The model first learns after this many steps, and counts as mostly right once this share of its forecasts hold.
FIRST_LESSON, HIGH_TRUST = 4000, 0.7
# It learns again whenever the steps have grown by the first factor, or by the second while it is mostly right.
LESSON_GROWTH, LESSON_GROWTH_IF_RIGHT = 1.35, 2.0
# A lesson has an update for every so many steps so far, within these bounds.
STEPS_PER_UPDATE, MIN_UPDATES, MAX_UPDATES, MAX_UPDATES_IF_RIGHT = 40, 500, 4000, 1000
# Beyond this many real steps, imagined ones grow as their square root. At most this many are saved up.
FULL_RATE_STEPS, MAX_ALLOWANCE = 100_000, 2_000_000
# Effort falls, down to this share, once fewer than this share of the model's forecasts hold.
LEAST_EFFORT, FAIR_TRUST = 0.1, 0.3
# Shares of the real steps for hunches and for nominees, each: while climbing, and while spreading.
CLIMBING_SHARE, SPREADING_SHARE, MAX_HUNCH_CREDIT = 0.2, 0.04, 3000
# A nominee that passes earns this many times the price of a member, so a good model pays for its own tests.
REFUND = 1.3
# A nominee's test may cost more by its squared distance from the archive, in units of this one, up to this factor.
FAVOUR_GAP, MAX_FAVOUR = 0.05, 8
MIN_SHORTLIST = 12


class Rehearser:
    """
    Breeds policies on a learned model, and sends some to the real env.

    A *nominee* solves on the model, and goes straight to the archive's test. A *hunch* is a climbing walker's best so
    far: it gets one episode, which corrects the model where it matters and may improve a chain. After each lesson,
    the best member's image in each likely mirror gets one episode too. If it solves, the breeder uses that mirror.
    """

    def __init__(self, chains: AdaptiveChains, behaviours: Behaviours):
        self.chains, self.model = chains, Dynamics(behaviours.features, chains.rng)
        self.simulator = Simulator(self.model, chains.basis.actor, behaviours, chains.settings.utility)
        self.breeder, self.shortlist = Breeder(self.simulator, chains.bases, chains.rng), Shortlist(self.simulator)
        #: The recent share of nominees that passed and of hunches that did as forecast.
        self.trust = 0.5
        self._taught_at, self._share, self._news = 0, 0.0, False
        self._allowance, self._hunch_credit, self._nominee_credit = 0.0, 0.0, 10_000.0
        # By ticket: the imagined behaviour of each nominee in the archive, and the least that each hunch should return.
        self._sent: dict[int, np.ndarray] = {}
        self._forecasts: dict[int, float] = {}
        self._undecided: set[int] = set()
        # The mirrors that are being tried, by ticket, and the version of the model that suggested the last ones.
        self._mirrors: dict[int, Mirror] = {}
        self._mirrored = 0

    @classmethod
    def for_search(cls, chains: Chains, behaviours: Behaviours) -> "Rehearser | None":
        """One for this search, unless it is turned off or cannot apply."""
        settings, actor = chains.settings, chains.basis.actor
        discrete = isinstance(actor.policy.observation_space, spaces.Discrete)
        if not settings.rehearsal or not isinstance(chains, AdaptiveChains) or discrete:
            return None
        if max(actor.n_inputs, behaviours.features.action_width) > MAX_WIDTH or actor.n_weights > MAX_WEIGHTS:
            return None
        # The model gives neither the infos that a cost reads nor the episodes that the user's descriptor does.
        return None if settings.behaviour or settings.utility.cost_weight else cls(chains, behaviours)

    @property
    def supplying(self) -> bool:
        """Whether it has nominees ready, and the credit to test them."""
        return bool(self.shortlist.waiting) and self._nominee_credit > 0

    def follow(self, trials: Sequence[Trial], archive: Archive, price: float, thrift: float) -> None:
        """
        Learn from these trials, and earn credit for their steps.

        :param price: The env steps that a member costs
        :param thrift: What to divide the imagined steps by
        """
        self.model.replay.observe([episode for trial in trials for episode in trial.whole_episodes])
        held = []
        for trial in trials:
            if trial.purpose is Purpose.TEST and trial.ticket in self._undecided:
                self._nominee_credit -= trial.steps
            elif (mirror := self._mirrors.pop(trial.ticket, None)) is not None:
                if archive.standings is not None and trial.episodes[0].total_reward >= archive.standings.level:
                    self.breeder.mirrors.append(mirror)
            elif trial.evidence is not None and trial.ticket in self._forecasts:
                held.append(trial.episodes[0].total_reward >= self._forecasts.pop(trial.ticket))
                self.chains.consider(trial.evidence)
        for ticket in sorted(self._undecided):
            if (passed := ticket in archive.admitted) or ticket not in archive.entries:
                self._undecided.remove(ticket)
                self._nominee_credit += REFUND * price * passed
                held.append(passed)
        for verdict in held:
            self.trust += (verdict - self.trust) / 16

        earned = sum(trial.steps for trial in trials) * float(np.clip(self.trust / FAIR_TRUST, LEAST_EFFORT, 1))
        rate = self.chains.settings.rehearsal * min(1, FULL_RATE_STEPS / max(self.model.replay.n_seen, 1)) ** 0.5
        self._allowance = min(self._allowance + rate / thrift * earned, MAX_ALLOWANCE)
        credit = earned * (SPREADING_SHARE if self._share > 0.6 else CLIMBING_SHARE)
        self._hunch_credit = min(self._hunch_credit + credit, MAX_HUNCH_CREDIT)
        self._nominee_credit = float(np.clip(self._nominee_credit + credit, -5 * price, 20 * price))

    def suggest(self, archive: Archive, outlook: Outlook, examiner: Examiner, size: int) -> list[Trial]:
        """
        Do the work that is due, enter nominees in the archive, and return hunches to run.

        :param size: The number of episodes in a batch
        """
        if (now := archive.standings) is None or self.model.replay.horizon > MAX_HORIZON or not self._teach():
            return []
        self._share, work = outlook.spreading_share(), self.simulator.work
        self.simulator.max_rise = self.chains.max_rise
        level = now.level if self._share or outlook.settings.target_return is not None else np.inf
        while self._allowance > self.simulator.work - work and not self.shortlist.plenty:
            self.breeder.breed(self._brief(archive, now, level))
            self._news = True
        if level < np.inf and self._nominee_credit > 0:
            if self._news and not self.shortlist.waiting:
                sent, n = self._in_archive(archive, now), max(size // 2, MIN_SHORTLIST)
                self._news = self.shortlist.draw_up(self.breeder.solvers, sent, now, n)
            room = (max(size // 2, 4) if len(now.members) else 2) - self._n_in_first_tests(archive, level)
            self._nominate(archive, now, examiner, min(room, archive.capacity - len(now.entries)))
        self._allowance -= self.simulator.work - work
        return self._hunches(level) + (self._images(now) if level < np.inf else [])

    def _teach(self) -> bool:
        """Train the model if that is due, and return whether it has ever been."""
        replay, right = self.model.replay, self.trust > HIGH_TRUST
        growth, most = (LESSON_GROWTH_IF_RIGHT, MAX_UPDATES_IF_RIGHT) if right else (LESSON_GROWTH, MAX_UPDATES)
        if replay.informative and replay.n_seen >= max(FIRST_LESSON, growth * self._taught_at):
            self.model.train(int(np.clip(replay.n_seen / STEPS_PER_UPDATE, MIN_UPDATES, most)))
            self._taught_at, self.shortlist, self._news = replay.n_seen, Shortlist(self.simulator), True
        return self.model.version > 0

    def _brief(self, archive: Archive, now: Standings, level: float) -> Brief:
        coldest = [state for state in self.chains.states[:4] if state is not None]
        leads = [evidence.weights for evidence in (*coldest, now.entries[now.best or 0].evidence)]
        scale, solvers = now.scale, self.breeder.solvers
        if solvers and len(now.members) <= A_FEW:
            scale = archive.behaviours.scale(np.array([solver.behaviour for solver in solvers]))
        return Brief(level, 0.02 * self.chains.spread, self._share, leads, self._in_archive(archive, now), scale)

    def _in_archive(self, archive: Archive, now: Standings) -> np.ndarray:
        self._sent = {ticket: behaviour for ticket, behaviour in self._sent.items() if ticket in archive.entries}
        return np.array(list(self._sent.values())).reshape(-1, len(now.scale))

    def _n_in_first_tests(self, archive: Archive, level: float) -> int:
        """The nominees that are on course for a quick pass. The others may wait long, and hold no place."""
        entries = [archive.entries[ticket] for ticket in self._undecided if ticket in archive.entries]
        return sum(len(entry.evidence.outcomes) < 2 * MIN_EPISODES and entry.mean >= level for entry in entries)

    def _nominate(self, archive: Archive, now: Standings, examiner: Examiner, room: int) -> None:
        entering = self.shortlist.waiting[: max(room, 0)]
        del self.shortlist.waiting[: len(entering)]
        # Any path will do until its first real episode gives its own.
        template = now.entries[0].evidence
        most = MAX_FAVOUR if self.trust > FAIR_TRUST and not self.shortlist.plenty else 1
        for prospect, squared_gap in entering:
            ticket, prospect.tried = self.chains.new_ticket(), True
            evidence = Evidence(ticket, prospect.weights, template.outcomes, prospect.behaviour, template.path)
            archive.enter(evidence, prospect.mean, float(np.clip(squared_gap / FAVOUR_GAP**2, 1, most)))
            self._sent[ticket] = prospect.behaviour
            self._undecided.add(ticket)
            examiner.test_credit += min(episodes_to_pass(prospect, now.level), 30) * prospect.length
        if entering:
            archive.settle()

    def _images(self, now: Standings) -> list[Trial]:
        actor, trials = self.simulator.actor, []
        # A mirror acts on observations, which shared layers would hide from the sampled ones.
        if self._mirrored < self.model.version and now.best is not None and len(now.members) and not actor.has_trunk:
            self._mirrored, weights = self.model.version, now.entries[now.best].evidence.weights
            for mirror in likely_mirrors(self.model):
                self._mirrors[ticket := self.chains.new_ticket()] = mirror
                trials.append(Trial(Purpose.HUNCH, ticket, mirror.image(actor, weights)))
        return trials

    def _hunches(self, level: float) -> list[Trial]:
        trials, walkers = [], self.breeder.walkers
        for index in self.chains.rng.permutation(len(walkers)) if self._hunch_credit > 0 else ():
            walker = walkers[index]
            if (best := walker.best) is None or best.tried or walker.aim is Aim.SPREAD or self._hunch_credit <= 0:
                continue
            # A solver is left to be nominated.
            if best.worth < level:
                ticket, best.tried = self.chains.new_ticket(), True
                self._hunch_credit -= best.length
                self._forecasts[ticket] = best.mean - best.spread - 0.1 * self.chains.spread
                trials.append(Trial(Purpose.HUNCH, ticket, best.weights))
        return trials
