"""The loop's two halves: which episodes to run, and what to learn from them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sb3_cameo.archive.archive import Archive
from sb3_cameo.archive.behaviour import Behaviours
from sb3_cameo.archive.candidate import ANCHOR, Candidate
from sb3_cameo.archive.evidence import LENGTH, Evidence
from sb3_cameo.archive.generator import Centre, Generator
from sb3_cameo.archive.verdicts import Verdicts
from sb3_cameo.curiosity import Curiosity
from sb3_cameo.emitters import DEFAULT_EMITTERS, Chains, Emitter, Setup
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.basis import Basis
from sb3_cameo.policies.batch import Player
from sb3_cameo.policies.layouts import reshaped
from sb3_cameo.rollouts import Job, Transitions
from sb3_cameo.rollouts.features import Features
from sb3_cameo.search.progress import Progress
from sb3_cameo.search.scheduler import AUDITS, BASELINE, PILOTS, PROBES, TESTS, Scheduler
from sb3_cameo.search.settings import Settings
from sb3_cameo.search.status import Status
from sb3_cameo.search.summaries import Summariser, Summary, first_evidence
from sb3_cameo.search.tester import Look, Plan
from sb3_cameo.search.trials import ProbeTrial, Trial
from sb3_cameo.search.warm_up import MAX_RANDOM, MIN_RANDOM, Baseline, WarmUp

MAX_POLICIES = 10_000
# Limits on the number of weights held: by the chains, and by a set of exported policies.
MAX_CHAIN_WEIGHTS, MAX_SET_WEIGHTS = 2**24, 2**28
# A turn is about this many env steps, so that the work between turns is small beside them, or this share of the run.
TURN_STEPS, TURN_SHARE, MAX_TURN = 1200, 0.03, 64
# That work is in proportion to the archive, so beyond this many candidates turns grow with it.
SMALL_ARCHIVE = 150
# The source of a policy that the user gave.
USER = "user"
# Looks that cannot wait for their turn. Like the user's policies, they are charged to no account.
URGENT = "urgent"
# After a change in the env, this many of the generator's most different policies are tried before any new one.
RECALLED, N_RECALLED = "recalled", 32


class Running(NamedTuple):
    """A trial under way, the account that it is for, and the steps that this has been charged."""

    trial: Trial
    account: str
    charged: float


class Search:
    """
    ``ask`` for jobs and ``tell`` their episodes, in any order and any batches.

    Whatever interrupts it, ``forget_jobs`` leaves it whole.

    :param settings: The user's settings
    :param actor: The policy's layout. If only its last layer is sampled, it is trained, and the search is around it.
    :param rng: The only source of randomness
    :param any_width: Whether emitters may choose other hidden layers
    """

    def __init__(self, settings: Settings, actor: Actor, rng: np.random.Generator, any_width: bool):
        if settings.n_chains * actor.n_weights > MAX_CHAIN_WEIGHTS:
            raise ValueError(
                f"{settings.n_chains:,} chains of {actor.n_weights:,} weights exceed the limit of "
                f"{MAX_CHAIN_WEIGHTS:,} sampled weights. Lower n_chains, or net_arch in policy_kwargs."
            )
        self.settings, self.actor, self.rng, self.any_width = settings, actor, rng, any_width
        self.basis = Basis.unit(actor)
        #: These are empty until the warm-up is over.
        self.archive: Archive | None = None
        self.emitters: dict[str, Emitter] = {}
        self.curiosity: Curiosity | None = None
        self.trained: Evidence | None = None
        self.scheduler = Scheduler({})
        self.progress, self.baseline, self.generator = Progress(), Baseline(), Generator()
        #: The env's ``reward_threshold``.
        self.threshold: float | None = None
        #: A policy that the user has set, to be tried next.
        self.adopted: Player | None = None
        #: The members that have had no episode since the env may have changed.
        self.doubted: set[int] = set()
        self.last_uid = ANCHOR
        #: Turns episodes into what ``tell`` takes. It is replaced, never changed.
        self.summariser = Summariser()
        self._warm_up, self._width = WarmUp(), 1
        self._plan: Plan | None = None
        self._recalled: list[Centre] = []
        self._running: dict[int, Running] = {}

    @property
    def verdicts(self) -> Verdicts | None:
        """The archive as last judged."""
        return None if self.archive is None else self.archive.verdicts

    @property
    def n_members(self) -> int:
        """The size of the set."""
        return 0 if self.verdicts is None else len(self.verdicts.members)

    @property
    def status(self) -> Status | None:
        """How the search stands, once the warm-up is over."""
        if self.archive is None:
            return None
        # The env's own threshold may be out of reach under limits.
        threshold = None if self.settings.limits else self.threshold
        return Status(self.archive, self.progress, self.baseline.returns, threshold, self._width)

    @property
    def chains(self) -> Chains | None:
        """The Metropolis chains over all the sampled weights, if there are any yet."""
        return next((emitter for emitter in self.emitters.values() if isinstance(emitter, Chains)), None)

    def ask(self, width: int) -> list[Job]:
        """The next jobs for ``width`` envs."""
        self._width, jobs = width, list[Job]()
        idle = width - sum(trial.size - len(trial.episodes) for trial, _, _ in self._running.values())
        wanted = max(width // 4, idle, 1)
        if (status := self.status) is None:
            if self.actor.last_layer_only:
                return self._issue(USER, [Trial(self.actor.read(), uid=ANCHOR) for _ in range(max(2, wanted))])
            return self._issue(BASELINE, self._random_trials(max(2, wanted)))
        if (player := self.adopted) is not None:
            actor = self.actor if player.actor.is_like(self.actor) else player.actor
            jobs, self.adopted = self._issue(USER, [Trial(player.weights, actor=actor)]), None
        if (plan := self._current_plan()) is not None:
            jobs += self._issue(URGENT, self._looks(plan.urgent(self.doubted), max(wanted, MAX_TURN)))
        if self._recalled and not jobs and not status.goal_met:
            recalled, self._recalled = self._recalled[:wanted], self._recalled[wanted:]
            jobs = self._issue(RECALLED, [Trial(each.weights, actor=each.actor) for each in recalled])
        growth = max(1, len(status.archive.candidates) / SMALL_ARCHIVE)
        steps = growth * min(TURN_STEPS, TURN_SHARE * self.progress.steps)
        for name in self.scheduler.order():
            if len(jobs) >= wanted:
                break
            length = self.scheduler.accounts[name].length or np.inf
            n_episodes = max(wanted - len(jobs), int(min(steps / length, growth * MAX_TURN)))
            if trials := self._turn(name, n_episodes, status, plan):
                jobs += self._issue(name, trials)
            else:
                self.scheduler.skip(name)
        if not jobs and not self._running:
            jobs = self._issue(BASELINE, self._random_trials(wanted))
        return jobs

    def tell(self, episodes: Sequence[Summary]) -> None:
        """Learn from finished episodes."""
        ended: dict[str, list[Trial]] = defaultdict(list)
        for episode in episodes:
            if (running := self._running.get(episode.uid)) is None:
                continue
            trial, account, charged = running
            trial.episodes.append(episode)
            if account == BASELINE:
                self.baseline.observe(episode, self.settings.utility.cost_weight, self.settings.placed_limits)
            if len(trial.episodes) == trial.size:
                ended[account].append(self._running.pop(episode.uid).trial)
                if account in self.scheduler.accounts:
                    self.scheduler.charge(account, trial.steps - charged)
        self.progress.advance(sum(episode.length for episode in episodes))
        if self.archive is None:
            self._warm(episodes)
        elif episodes:
            self.archive.witness(*np.array([(e.total_reward, e.cost, *e.episode.measures) for e in episodes]).T)
            self.archive.start_effect.witness(_starts(episodes))
            self._learn(self.archive, ended)

    def forget_jobs(self) -> None:
        """Drop the trials under way."""
        self._running = {}
        for emitter in self.emitters.values():
            emitter.interrupt()
        if self.archive is not None:
            self.archive.settle()

    def doubt_members(self) -> None:
        """Somebody may have changed the env, so run each member again, and the leader."""
        if (now := self.verdicts) is not None:
            leader = [] if now.estimates.leader is None else [now.estimates.leader]
            self.doubted = set(now.estimates.uids[[*now.members, *leader]].tolist())

    def doubt_scores(self) -> None:
        """The env was replaced: the members are run again, and the emitters forget their scores."""
        self.doubt_members()
        self.forget_jobs()
        for emitter in self.emitters.values():
            emitter.doubt()

    def forget_episodes(self) -> None:
        """No episode so far holds any more. The policies are kept, and all are judged anew."""
        if (now := self.verdicts) is not None:
            self._recalled = self.generator.most_different(now, N_RECALLED) or self._recalled
        if self.archive is not None:
            self.archive.forget_episodes()
        self.baseline, self.generator = Baseline(), Generator()
        self.progress = Progress(
            steps=(steps := self.progress.steps), improved_at=steps, closing_at=self.progress.closing_at
        )
        for account in self.scheduler.accounts.values():
            account.scores = account.scores[:0]
        self.doubt_scores()

    def start(self, features: Features, curiosity: dict[str, Any] | None = None) -> Archive:
        """Build the parts that need the warm-up's statistics, and return the archive to install."""
        settings = self.settings
        self.curiosity = settings.make_curiosity()
        if self.curiosity is not None:
            saved = dict(curiosity or {})
            if saved.pop("kind", None) == type(self.curiosity).__name__:
                self.curiosity.set_state(saved, features)
            else:
                self.curiosity.setup(features, self.rng)
        behaviours = Behaviours(features, settings.behaviour)
        setup = Setup(settings, self.basis, behaviours, self.curiosity, self.rng, self.trained, self.any_width)
        kinds: Any = settings.emitters or (DEFAULT_EMITTERS if settings.fixed_temperature is None else [Chains])
        emitters = [kind(setup) for kind in kinds if kind.applies(setup)]
        self.emitters = {emitter.name: emitter for emitter in emitters}
        if not emitters or len(self.emitters) < len(emitters):
            raise ValueError(f"At least one of emitters must apply to this model, and no two share a name; got {kinds}")
        self.scheduler = Scheduler(self.emitters)
        self.summariser = Summariser(behaviours)
        policy_size = sum(parameter.numel() for parameter in self.actor.policy.parameters())
        capacity = int(np.clip(MAX_SET_WEIGHTS // policy_size, 8, MAX_POLICIES))
        return Archive(
            settings.target_return, settings.tolerance, settings.utility, behaviours, capacity, settings.placed_limits
        )

    def _warm(self, summaries: Sequence[Summary]) -> None:
        if (inputs := self._warm_up.observe(summaries)) is None:
            return
        # Until now it was the model's own policy, which from here on changes to the best one found.
        self.actor = Actor(reshaped(self.actor.policy, None), self.actor.last_layer_only)
        features = Features.of(self.actor, inputs)
        self.basis = Basis.standardising(self.actor, inputs)
        if self.actor.last_layer_only:
            self.basis = Basis.around(self.actor, weights := self.actor.read(), inputs)
            describe = Summariser(Behaviours(features, self.settings.behaviour))
            self.trained = first_evidence(ANCHOR, weights, describe([summaries[0].episode])[0])
        archive = self.start(features)
        archive.witness(*np.array(self._warm_up.outcomes).T)
        if (trained := self.trained) is not None:
            archive.offer([self._candidate(archive, USER, Trial(trained.weights, evidence=trained))])
            archive.settle()
        # Episodes of the warm-up that are still under way are of no further use.
        self._running, self.archive = {}, archive

    def _turn(self, name: str, n_episodes: int, status: Status, plan: Plan | None) -> Sequence[Trial]:
        """What an account would run now."""
        if name in self.emitters:
            return self.emitters[name].ask(n_episodes, status)
        if name == BASELINE:
            n, unclear = len(self.baseline.rows), plan is not None and not plan.now.open
            return self._random_trials(n_episodes) if n < MIN_RANDOM or (unclear and n < MAX_RANDOM) else []
        if plan is None:
            return []
        if name == PROBES:
            if len(plan.now.members) < min(plan.n_policies, 3):
                return []
            probes = self.generator.probes(self.rng, plan.now, self.progress.steps, max(1, n_episodes // 2))
            return [ProbeTrial(each.player.weights, each.size, each.player.actor, probe=each) for each in probes]
        climbing = not (status.spreading_share and status.progress.settled())
        looks = {
            TESTS: plan.tests(),
            PILOTS: plan.pilots(self.rng, climbing, status.archive.target is not None),
            AUDITS: plan.audits(self.rng, n_episodes),
        }[name]
        trials = self._looks(looks, n_episodes)
        for trial in trials if name == TESTS else ():
            assert trial.uid is not None
            status.archive.nominate(trial.uid)
        return trials

    def _current_plan(self) -> Plan | None:
        if (now := self.verdicts) is not None and (self._plan is None or self._plan.now is not now):
            self._plan = Plan(now, self.settings.n_policies, self._width, self.progress.steps)
        return self._plan

    def _looks(self, looks: Iterable[Look], n_episodes: int) -> list[Trial]:
        """Trials of about ``n_episodes`` for the first of these looks whose candidates have none under way."""
        assert self.verdicts is not None
        busy = {trial.uid for trial, account, _ in self._running.values() if account not in self.emitters}
        trials = []
        for row, size in looks:
            if (candidate := self.verdicts.candidates[row]).uid not in busy:
                trials.append(Trial(candidate.evidence.weights, size, candidate.actor, candidate.uid))
                busy.add(candidate.uid)
                if (n_episodes := n_episodes - size) <= 0:
                    break
        return trials

    def _random_trials(self, n: int) -> list[Trial]:
        basis = replace(self.basis, origin=np.zeros(self.actor.n_weights), gain=1.0)
        return [Trial(row) for row in basis.to_weights(self.settings.prior.initial(self.rng, (n, len(basis.origin))))]

    def _issue(self, account: str, trials: Sequence[Trial]) -> list[Job]:
        jobs, length = [], 0.0
        if account in self.scheduler.accounts:
            length = self.scheduler.accounts[account].length
            self.scheduler.charge(account, length * sum(trial.size for trial in trials))
        for trial in trials:
            self.last_uid += 1
            trial.uid = self.last_uid if trial.uid is None else trial.uid
            self._running[self.last_uid] = Running(trial, account, length * trial.size)
            seed = 0 if trial.noise is None else int(self.rng.integers(2**31))
            player = Player(trial.actor or self.actor, trial.weights, trial.noise, seed)
            jobs += [Job(self.last_uid, player, trial.floor)] * trial.size
        return jobs

    def _learn(self, archive: Archive, ended: dict[str, list[Trial]]) -> None:
        """Tell the emitters, then verify."""
        if not ended or (status := self.status) is None:
            return
        changed, found = False, []
        for account, trials in ended.items():
            if account in self.scheduler.accounts:
                self.scheduler.note(account, [episode for trial in trials for episode in trial.episodes])
            for trial in trials:
                assert trial.uid is not None
                if account in (TESTS, PILOTS, AUDITS, URGENT):
                    # They end in order of length, which tells of their returns. A test's order must not.
                    episodes = [trial.episodes[index] for index in self.rng.permutation(trial.size)]
                    changed |= archive.add_episodes(trial.uid, *_columns(episodes), _starts(episodes))
                    trial.evidence = kept.evidence if (kept := archive.candidates.get(trial.uid)) else None
                    self.doubted.discard(trial.uid)
                else:
                    trial.evidence = _evidence(trial.uid, trial)
                    found.append((account, trial))
        paths = [episode.path for account, trial in found if account in self.emitters for episode in trial.episodes]
        if self.curiosity is not None and paths:
            self.curiosity.update(Transitions.join(paths))
        everyone = [trial for trials in ended.values() for trial in trials]
        for name, emitter in self.emitters.items():
            emitter.observe(everyone, status)
            if name in ended:
                emitter.tell(ended[name], status)
        self._teach_generator(found, status)
        if changed:
            return self.forget_episodes()
        if BASELINE in ended or archive.random.error == np.inf:
            archive.random = self.baseline.play(self.settings.utility)
        archive.offer([self._candidate(archive, *pair) for pair in found if self._is_candidate(*pair)])
        archive.settle(prune=True)
        if (now := archive.verdicts) is not None:
            self.doubted &= archive.candidates.keys()
            step = max(archive.tolerance, 0.01) * archive.gap / 2
            if archive.target is not None:
                # Above a target, a rise counts if it halves the tests.
                step = max(step, self.progress.best - archive.target)
            self.progress.update(now, step)
        n_steps = sum(trial.steps for trial in everyone)
        self.scheduler.update(replace(status), self._current_plan(), n_steps)

    def _teach_generator(self, found: list[tuple[str, Trial]], status: Status) -> None:
        """Give it the results of its probes, and the policies that have looked good."""
        if (now := status.now) is None or not status.spreading_share:
            return
        centres = [centre for emitter in self.emitters.values() for centre in emitter.suggest(status)]
        for account, trial in found:
            evidence = trial.evidence
            assert evidence is not None
            values = evidence.values(self.settings.utility) - status.archive.limits.penalty_of(evidence.outcomes)
            if isinstance(trial, ProbeTrial):
                self.generator.observe(trial.probe, values, now.level)
            if account != BASELINE and trial.is_plain and values.mean() >= status.enough:
                centres.append(Centre(trial.actor or self.actor, trial.weights, evidence.behaviour))
        self.generator.offer(centres, now)

    def _is_candidate(self, account: str, trial: Trial) -> bool:
        if not trial.is_plain or account in (BASELINE, PROBES):
            return False
        if (now := self.verdicts) is None or not 0 < len(now.members) < self.settings.n_policies or account == USER:
            return True
        # Where starts vary, it takes hundreds of episodes to see that a policy is a copy, and its actions show it now.
        members = (now.candidates[row] for row in now.members.tolist())
        return not any(all(map(member.would_play, trial.whole_episodes)) for member in members)

    def _candidate(self, archive: Archive, source: str, trial: Trial) -> Candidate:
        evidence, utility = trial.evidence, self.settings.utility
        assert evidence is not None
        fitness = float(evidence.values(utility).mean()) - archive.limits.penalty_of(evidence.outcomes)
        length = float(evidence.outcomes[:, LENGTH].mean())
        return Candidate(
            evidence.emptied(), trial.actor or self.actor, utility, source, fitness, length, limited=archive.limited
        )


def _columns(episodes: Sequence[Summary]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([episode.outcome for episode in episodes]), np.array([episode.behaviour for episode in episodes])


def _starts(episodes: Sequence[Summary]) -> np.ndarray:
    return np.array([episode.path.observations[0] for episode in episodes])


def _evidence(uid: int, trial: Trial) -> Evidence:
    """The trial's evidence, with its episodes."""
    if trial.evidence is not None:
        return trial.evidence.extended(*_columns(trial.episodes))
    first, *rest = trial.episodes
    evidence = first_evidence(uid, trial.weights, first)
    return evidence.extended(*_columns(rest)) if rest else evidence
