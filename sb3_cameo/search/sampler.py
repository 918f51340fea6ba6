"""Decides which episodes to run, and learns from them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sb3_cameo.archive.archive import MAX_WAITING, Archive
from sb3_cameo.archive.behaviour import Behaviours
from sb3_cameo.archive.generator import PROBE_EPISODES, Generator
from sb3_cameo.archive.standings import ANCHOR, Standard, Standings
from sb3_cameo.guidance.bootstrap import BootstrapCritic
from sb3_cameo.guidance.guided import GuidedMove, make_critic
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rollouts import Ending, Job
from sb3_cameo.rollouts.features import Features
from sb3_cameo.search.adaptive import AdaptiveChains
from sb3_cameo.search.chains import Chains
from sb3_cameo.search.examiner import Examiner
from sb3_cameo.search.forecast import plausible
from sb3_cameo.search.outlook import A_FEW, SPREADING_UNSOLVED, Outlook
from sb3_cameo.search.progress import Progress
from sb3_cameo.search.rehearser import Rehearser
from sb3_cameo.search.scouts import Scouts
from sb3_cameo.search.settings import Settings
from sb3_cameo.search.summaries import Summariser, Summary, first_evidence
from sb3_cameo.search.trials import Purpose, Trial
from sb3_cameo.search.tutor import Tutor, thrift_of
from sb3_cameo.search.warm_up import Baseline, WarmUp

MAX_POLICIES = 10_000
# Limits on the number of weights held: by the chains, and by a set of exported policies.
MAX_CHAIN_WEIGHTS, MAX_SET_WEIGHTS = 2**24, 2**28
# A batch of jobs is about this many env steps, so that the work between batches is small beside them.
BATCH_STEPS, MIN_BATCH, MAX_BATCH = 1200, 4, 64
# That work is in proportion to the archive, so beyond this many entries batches grow with it.
SMALL_ARCHIVE = 300
# A test is worth this share of what a member has cost so far.
WORTH = 0.4
# While the learned model supplies nominees, the chains keep this much of their least share of a batch.
CHAINS_BESIDE_MODEL = 0.12
# Random policies run to measure a baseline that the warm-up did not give.
N_BASELINE = 8


class Sampler:
    """
    ``ask`` for jobs and ``tell`` their episodes, in any order and any batches.

    After a warm-up, env steps are shared between the chains and the tests of the archive. Whatever interrupts it,
    ``forget_jobs`` leaves it whole.

    :param settings: The user's settings
    :param actor: The policy's layout. If only its last layer is sampled, it is trained, and the search is around it.
    :param rng: The only source of randomness
    """

    def __init__(self, settings: Settings, actor: Actor, rng: np.random.Generator):
        if settings.n_chains * actor.n_weights > MAX_CHAIN_WEIGHTS:
            raise ValueError(
                f"{settings.n_chains:,} chains of {actor.n_weights:,} weights exceed the limit of "
                f"{MAX_CHAIN_WEIGHTS:,} sampled weights. Lower n_chains, or net_arch in policy_kwargs."
            )
        self.settings, self.actor, self.rng = settings, actor, rng
        kind = AdaptiveChains if settings.fixed_temperature is None else Chains
        self.chains = kind(settings, Basis.unit(actor), rng, self._new_ticket)
        #: None until the warm-up is over.
        self.archive: Archive | None = None
        self.progress, self.baseline, self.examiner, self.generator = Progress(), Baseline(), Examiner(), Generator()
        #: The env's ``reward_threshold``.
        self.hint: float | None = None
        #: Weights that the user has set, to be tried next.
        self.adopted: np.ndarray | None = None
        self.last_ticket = ANCHOR
        self.mean_length = 1.0
        self._warm_up, self._tutor, self._scouts = WarmUp(), Tutor(self.chains), Scouts(self.chains)
        #: Turns episodes into what ``tell`` takes. It is replaced, never changed.
        self.summariser = Summariser()
        self._width = self._batch = 1
        #: None during the warm-up, and where no model of the env is learned. It is not saved.
        self.rehearser: Rehearser | None = None
        self.forget_jobs()

    @property
    def standings(self) -> Standings | None:
        """The archive as last judged."""
        return None if self.archive is None else self.archive.standings

    @property
    def n_members(self) -> int:
        """The size of the set."""
        return 0 if self.standings is None else len(self.standings.members)

    @property
    def outlook(self) -> Outlook:
        """How the search stands."""
        return Outlook(
            self.settings, self.standings, self.baseline, self.progress, self.hint, self.actor.last_layer_only
        )

    def reason_to_stop(self, since: int) -> str | None:
        """Why an open-ended run that began at ``progress.steps == since`` should end now, or None."""
        return self.progress.reason_to_stop(since, self.outlook.shortfall() is None, self.n_members)

    def forget_jobs(self) -> None:
        """Drop the trials under way."""
        self._trials: dict[int, Trial] = {}
        self._continued: list[Trial] = []
        self.chains.busy[:] = 0
        if self.archive is not None:
            self.archive.settle()

    def doubt_scores(self) -> None:
        """The env may have changed: measure the chains again, confirm the members, and learn a new model."""
        self.chains.stale[:] = True
        if self.archive is not None:
            self.archive.doubt()
            self.rehearser = Rehearser.for_search(self.chains, self.archive.behaviours)
        self.forget_jobs()

    def adopt(self, same_encoder: bool) -> None:
        """
        The policy's weights were replaced: try them next, as the first chain's state.

        :param same_encoder: Whether the weights that all policies share are unchanged. If not, no verdict holds.
        """
        self.adopted = self.actor.read()
        if self.archive is not None and not same_encoder:
            self.archive.retest()
        self.doubt_scores()

    def ask(self, width: int) -> list[Job]:
        """The next batch of jobs for ``width`` envs."""
        self._width = width
        idle = width - sum(trial.size - len(trial.episodes) for trial in self._trials.values())
        size = max(width // 4, idle)
        if self.archive is None:
            if self.actor.last_layer_only:
                return self._issue([Trial(Purpose.WARM_UP, ANCHOR, self.actor.read()) for _ in range(max(2, size))])
            return self._issue(self._random_trials(max(2, size)))
        growth = max(1, len(self.archive.entries) / SMALL_ARCHIVE)
        self._batch = size = max(size, int(growth * np.clip(BATCH_STEPS / self.mean_length, MIN_BATCH, MAX_BATCH)))
        trials, self._continued = self._continued + self._side_trials(), []
        if self.rehearser is not None:
            trials += self.rehearser.suggest(self.archive, self.outlook, self.examiner, size)
        under_way = {trial.ticket for trial in self._trials.values() if trial.purpose is Purpose.TEST}
        trials += self.examiner.tests(self.archive, under_way, size, self.mean_length, width)
        if isinstance(self.chains, AdaptiveChains):
            self.chains.adapt(self.standings, self.baseline.returns, self.outlook.spreading_share())
        least = 1 + size // 8
        if self.rehearser is not None and self.rehearser.supplying:
            least = self.rng.binomial(least, CHAINS_BESIDE_MODEL)
        if n_episodes := max(size - sum(trial.size for trial in trials), least):
            trials += self.chains.propose(n_episodes)
        return self._issue(trials)

    def tell(self, episodes: Sequence[Summary]) -> None:
        """Learn from finished episodes."""
        ended = []
        for episode in episodes:
            self.progress.steps += episode.length
            self.mean_length += (episode.length - self.mean_length) / 16
            if (trial := self._trials.get(episode.ticket)) is not None:
                trial.episodes.append(episode)
                if len(trial.episodes) == trial.size:
                    ended.append(self._trials.pop(episode.ticket))
                if trial.random:
                    self.baseline.observe(episode, self.settings.utility.cost_weight)
        if self.archive is None:
            self._warm(ended)
        elif ended := [trial for trial in ended if trial.purpose is not Purpose.WARM_UP]:
            self._judge(self.archive, ended)

    def start(self, features: Features, curiosity_state: dict[str, np.ndarray] | None = None) -> Archive:
        """Build the parts that need the warm-up's statistics, and return the archive to install."""
        settings, chains = self.settings, self.chains
        chains.curiosity = settings.make_curiosity()
        if chains.curiosity is not None:
            saved = dict(curiosity_state or {})
            if saved.pop("kind", None) == type(chains.curiosity).__name__:
                chains.curiosity.set_state(saved, features)
            else:
                chains.curiosity.setup(features, self.rng)
        if settings.bootstrap is not None:
            chains.bootstrap = BootstrapCritic(settings.bootstrap, self.actor, features, self.rng)
        if any(isinstance(move, GuidedMove) for move in settings.moves):
            chains.critic = make_critic(chains.basis, features, self.rng, chains.curiosity is not None)
        policy_size = sum(parameter.numel() for parameter in self.actor.policy.parameters())
        capacity = int(np.clip(MAX_SET_WEIGHTS // policy_size, 8, MAX_POLICIES))
        standard = Standard(settings.target_return, settings.tolerance, self.baseline.poor)
        behaviours = Behaviours(features, settings.behaviour)
        self.rehearser = Rehearser.for_search(chains, behaviours)
        self.summariser = Summariser(behaviours, whole=chains.critic is not None or self.rehearser is not None)
        return Archive(standard, settings.utility, behaviours, self.actor, capacity)

    def _warm(self, trials: list[Trial]) -> None:
        episodes = [episode for trial in trials for episode in trial.whole_episodes]
        if not episodes or (inputs := self._warm_up.observe(episodes)) is None:
            return
        self.chains.basis = standard = Basis.standardising(self.actor, inputs)
        if self.actor.last_layer_only:
            self.chains.basis = Basis.around(self.actor, trials[0].weights, inputs)
        archive = self.start(Features(standard))
        if self.actor.last_layer_only:
            trained = first_evidence(ANCHOR, trials[0].weights, self.summariser(episodes[:1])[0])
            archive.enter(trained, episodes[0].total_reward)
            archive.settle()
            self.chains.states = [trained] * len(self.chains.states)
            self.chains.stale[:] = not isinstance(self.chains, AdaptiveChains)
        self.archive = archive

    def _random_trials(self, n: int) -> list[Trial]:
        basis = replace(self.chains.basis, origin=np.zeros(self.actor.n_weights), gain=1.0)
        positions = self.settings.prior.initial(self.rng, (n, self.actor.n_weights))
        return [Trial(Purpose.WARM_UP, ANCHOR, weights, random=True) for weights in basis.to_weights(positions)]

    def _side_trials(self) -> list[Trial]:
        """Weights that the user has set, a missing baseline, the critic's scouts, and draws of the generator."""
        trials, now = [], self.standings
        if self.adopted is not None:
            trials.append(Trial(Purpose.START, self._new_ticket(), self.adopted, chain=0))
            self.adopted = None
            self.chains.busy[0] += 1
        if not len(self.baseline.rows) and not any(trial.random for trial in self._trials.values()):
            trials += self._random_trials(N_BASELINE)
        trials += self._scouts.send()
        due = self.examiner.probe_credit > 0 and self.n_members >= A_FEW
        if now is not None and due and not self.outlook.shortfall():
            # A draw reads every member, so it counts for more as the set grows.
            self.examiner.probe_credit -= PROBE_EPISODES * np.median(now.length[now.members]) + self.n_members
            weights = self.generator.draw(self.rng, now, self.chains.basis, 1)[0]
            trials.append(Trial(Purpose.PROBE, self._new_ticket(), weights, PROBE_EPISODES))
        return trials

    def _judge(self, archive: Archive, trials: list[Trial]) -> None:
        self._weigh(archive, trials)
        searches = [trial for trial in trials if trial.chain >= 0]
        spreading, goal_met = self.outlook.spreading_share() > SPREADING_UNSOLVED, self.outlook.goal_met()
        batch_steps = max(BATCH_STEPS, max(self._width, self._batch) * self.mean_length)
        self.examiner.earn(sum(t.steps for t in searches), sum(t.steps for t in trials), spreading, batch_steps)
        self._scouts.earn(trials, goal_met)
        thrift, modelled = thrift_of(self._width), self.rehearser is not None
        whole = self._tutor.teach(trials, self.progress, goal_met, thrift, modelled) or modelled
        if whole != self.summariser.whole:
            self.summariser = replace(self.summariser, whole=whole)

        continued = self.chains.judge(searches)
        self._continued += continued
        nominees = [
            trial.evidence
            for trial in searches + [trial for trial in trials if trial.purpose is Purpose.HUNCH]
            if trial.evidence is not None and trial not in continued and trial.episodes[-1].ending != Ending.ABANDONED
        ]
        archive.standard = replace(archive.standard, baseline=self.baseline.poor)
        price = self.progress.price()
        nominees = plausible(nominees, self.chains, archive.standings, WORTH * price)
        archive.offer(nominees, price, max(MAX_WAITING, self._width // 2, self._batch // 3))
        archive.settle(WORTH * price)

        if archive.env_changed:
            archive.env_changed, self.baseline, self.generator = False, Baseline(), Generator()
            self.progress = Progress(steps=self.progress.steps, improved_at=self.progress.steps)
        if archive.standings is not None:
            self.progress.update(archive.standings)
            if isinstance(self.chains, AdaptiveChains):
                self.chains.follow_verdicts(trials, archive)
            if self.rehearser is not None:
                self.rehearser.follow(trials, archive, price, thrift)

    def _weigh(self, archive: Archive, trials: list[Trial]) -> None:
        """Turn episodes into evidence: the archive's for a test, and otherwise the trial's own."""
        for trial in trials:
            episodes = trial.episodes
            if trial.purpose is not Purpose.TEST and trial.evidence is None:
                trial.evidence, episodes = first_evidence(trial.ticket, trial.weights, episodes[0]), episodes[1:]
            if not episodes:
                continue
            outcomes, behaviours = np.array([e.outcome for e in episodes]), np.array([e.behaviour for e in episodes])
            if trial.evidence is None:
                evidence = archive.add_episodes(trial.ticket, outcomes, behaviours, [e.path for e in episodes])
                if evidence is not None and len(evidence.outcomes) and isinstance(self.chains, AdaptiveChains):
                    self.chains.learn_from(evidence)
                continue
            trial.evidence = trial.evidence.extended(outcomes, behaviours)
            if trial.purpose is Purpose.PROBE and archive.standings is not None:
                self.generator.observe(trial.evidence.values(self.settings.utility), archive.standings.level)

    def _issue(self, trials: list[Trial]) -> list[Job]:
        jobs = []
        for trial in trials:
            ticket = self._new_ticket()
            self._trials[ticket] = trial
            jobs += [Job(ticket, trial.weights, trial.floor, trial.patience)] * trial.size
        return jobs

    def _new_ticket(self) -> int:
        self.last_ticket += 1
        return self.last_ticket
