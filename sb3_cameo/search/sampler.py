"""Decides which episodes to run, and learns from them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sb3_cameo.archive.archive import MAX_WAITING, Archive
from sb3_cameo.archive.behaviour import Behaviours
from sb3_cameo.archive.evidence import Evidence, outcomes_of
from sb3_cameo.archive.standings import Entry, Standard, Standings
from sb3_cameo.guidance.bootstrap import BootstrapCritic
from sb3_cameo.guidance.guided import GuidedMove, make_critic
from sb3_cameo.guidance.network_critic import NetworkCritic
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.basis import Basis, input_statistics
from sb3_cameo.rollouts import Ending, Episode, Job
from sb3_cameo.rollouts.features import Features
from sb3_cameo.search.adaptive import CLIMB, SPREAD, AdaptiveChains
from sb3_cameo.search.chains import Chains
from sb3_cameo.search.progress import Progress
from sb3_cameo.search.settings import Settings
from sb3_cameo.search.trials import Purpose, Trial

MAX_POLICIES = 1000
# A test is worth this share of what a member has cost so far.
WORTH = 0.4
# Limits on the number of weights held: by the chains, and by a set of exported policies.
MAX_CHAIN_WEIGHTS, MAX_SET_WEIGHTS = 2**24, 2**28
# Warm-up ends after this many episodes, or after two and this many steps.
WARM_UP_EPISODES, WARM_UP_STEPS = 12, 1500
# The returns of this many random policies are the baseline.
N_RANDOM = 32
# A batch of jobs is about this many env steps, so that the work between batches is small beside them.
BATCH_STEPS, MIN_BATCH, MAX_BATCH = 1200, 4, 64
# Steps of verification allowed for each step of search: while climbing, and while spreading.
TEST_RATIO, TEST_RATIO_SPREADING = 0.3, 6.0
# Steps spent on testing members further, for each other step.
AUDIT_RATIO = 0.08
# The share of chains that spread: with a target, without one, and while the env's own threshold is unmet.
SPREADING_TARGET, SPREADING, SPREADING_UNSOLVED = 0.875, 0.7, 0.25
# A network critic starts after this many env steps, takes one update for this many, and gets this many on trust.
CRITIC_AFTER, STEPS_PER_UPDATE, CRITIC_TRIAL = 20_000, 20, 6000
# With this many members, spreading from them yields more than the critic does.
ENOUGH_TO_SPREAD = 3


class Sampler:
    """
    ``ask`` for jobs and ``tell`` their episodes, in any order and any batches.

    After a warm-up, env steps are shared between the chains and the tests of the archive. Whatever interrupts it,
    ``forget_jobs`` leaves it whole.

    :param settings: The user's settings
    :param actor: The policy's layout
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
        self.progress = Progress()
        #: The env's ``reward_threshold``.
        self.hint: float | None = None
        #: For each random policy, its return, and minus infinity if CAMEO's cap is all that bounded that.
        self.random_returns = np.zeros((0, 2))
        self.last_ticket = 0
        self.mean_length = 1.0
        self.test_credit, self.audit_credit = 3000.0, 0.0
        self._warm_up: list[np.ndarray] = []
        self._warm_up_steps = 0
        self._update_credit = 0.0
        self._sources: dict[int, tuple[int, int]] = {}
        self._width = 1
        self.adopted: np.ndarray | None = None
        self.forget_jobs()

    @property
    def standings(self) -> Standings | None:
        """The archive as last judged."""
        return None if self.archive is None else self.archive.standings

    def shortfall(self) -> str | None:
        """Why the task looks unsolved, or None."""
        return self.progress.shortfall(self.standings, self.settings.target_return, self.hint)

    def reason_to_stop(self, since: int) -> str | None:
        """Why an open-ended run that began at ``progress.steps == since`` should end now, or None."""
        n_members = 0 if self.standings is None else len(self.standings.members)
        return self.progress.reason_to_stop(since, self.shortfall(), n_members)

    def forget_jobs(self) -> None:
        """Drop the trials under way."""
        self._trials: dict[int, Trial] = {}
        self._continued: list[Trial] = []
        self.chains.busy[:] = 0
        if self.archive is not None:
            self.archive.settle()

    def doubt_scores(self) -> None:
        """The env may have changed: measure the chains again, and confirm the members."""
        self.chains.stale[:] = True
        if self.archive is not None:
            self.archive.doubt()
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
        if self.archive is None:
            return self._issue(self._random_trials(max(2, width // 4, self._idle(width))))
        size = max(int(np.clip(BATCH_STEPS / self.mean_length, MIN_BATCH, MAX_BATCH)), width // 4, self._idle(width))
        trials, self._continued = self._continued, []
        if self.adopted is not None:
            trials.append(Trial(Purpose.START, self._new_ticket(), self.adopted, chain=0))
            self.adopted = None
            self.chains.busy[0] += 1
        trials += self._tests(self.archive, size)
        if isinstance(self.chains, AdaptiveChains):
            self.chains.adapt(self.standings, self.random_returns[:, 0], self._spreading_share())
        trials += self.chains.propose(max(size - sum(trial.size for trial in trials), 1 + size // 8))
        return self._issue(trials)

    def tell(self, episodes: Sequence[Episode]) -> None:
        """Learn from finished episodes."""
        ended = []
        for episode in episodes:
            self.progress.steps += len(episode.rewards)
            self.mean_length += (len(episode.rewards) - self.mean_length) / 16
            if (trial := self._trials.get(episode.ticket)) is not None:
                trial.episodes.append(episode)
                if len(trial.episodes) == trial.size:
                    ended.append(self._trials.pop(episode.ticket))
        self._note_random_policies(ended)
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
        return Archive(self._standard(), settings.utility, Behaviours(features, settings.behaviour), capacity)

    def _random_trials(self, n: int) -> list[Trial]:
        positions = self.settings.prior.initial(self.rng, (n, self.actor.n_weights))
        return [Trial(Purpose.WARM_UP, 0, weights) for weights in self.chains.basis.to_weights(positions)]

    def _warm(self, trials: list[Trial]) -> None:
        for episode in (episode for trial in trials for episode in trial.episodes):
            self._warm_up.append(episode.observations[:: 1 + len(episode.rewards) // 128].copy())
            self._warm_up_steps += len(episode.rewards)
        if len(self._warm_up) >= (2 if self._warm_up_steps >= WARM_UP_STEPS else WARM_UP_EPISODES):
            if not self.actor.tabular:
                mean, scale = input_statistics(np.concatenate(self._warm_up))
                self.chains.basis = replace(self.chains.basis, mean=mean, scale=scale)
            self.archive, self._warm_up = self.start(Features(self.chains.basis)), []

    def _note_random_policies(self, trials: list[Trial]) -> None:
        if len(self.random_returns) >= N_RANDOM:
            return
        for trial in trials:
            if trial.purpose in (Purpose.WARM_UP, Purpose.START):
                episode = trial.episodes[0]
                total = episode.total_reward - self.settings.utility.cost_weight * episode.cost
                unbounded = episode.ending == Ending.CAPPED and total < 0
                self.random_returns = np.vstack([self.random_returns, (total, -np.inf if unbounded else total)])
                self.progress.random_return = float(np.median(self.random_returns[:, 0]))
        if self.archive is not None:
            self.archive.standard = self._standard()

    def _standard(self) -> Standard:
        returns = np.sort(self.random_returns[:, 1])
        baseline = returns[len(returns) // 4] if len(returns) else -np.inf
        return Standard(self.settings.target_return, self.settings.tolerance, float(baseline))

    def _judge(self, archive: Archive, trials: list[Trial]) -> None:
        episodes = [episode for trial in trials for episode in trial.episodes]
        outcomes, behaviours = outcomes_of(episodes), archive.behaviours.describe(episodes)
        searches, end = [], 0
        for trial in trials:
            rows = slice(end, end := end + trial.size)
            if trial.purpose is Purpose.TEST:
                evidence = archive.add_episodes(trial.ticket, outcomes[rows], behaviours[rows])
                if evidence is not None and len(evidence.outcomes) and isinstance(self.chains, AdaptiveChains):
                    self.chains.learn_from(evidence)
                if trial.ticket in self._sources:
                    self.chains.mixtures[SPREAD].credit(self._sources[trial.ticket][1], 0, trial.steps)
                continue
            if trial.evidence is None:
                path = trial.episodes[0].path()
                trial.evidence = Evidence(trial.ticket, trial.weights, outcomes[:0], behaviours[0], path)
            trial.evidence = trial.evidence.extended(outcomes[rows], behaviours[rows])
            searches.append(trial)
        steps = sum(trial.steps for trial in searches)
        ratio = TEST_RATIO_SPREADING if self._spreading_share() > SPREADING_UNSOLVED else TEST_RATIO
        self.test_credit = min(self.test_credit + ratio * steps, max(20_000, 50 * self._width * self.mean_length))
        self.audit_credit += AUDIT_RATIO * sum(trial.steps for trial in trials)
        self._train_critic(searches, trials)
        continued = self.chains.judge(searches)
        self._continued += continued
        self._nominate(archive, [trial for trial in searches if trial not in continued])
        archive.settle(WORTH * self.progress.price())
        if archive.env_changed:
            # The baseline is measured again, on a new set of random policies.
            archive.env_changed, self.random_returns = False, self.random_returns[:0]
            self._continued += self._random_trials(WARM_UP_EPISODES)
            self.progress = Progress(steps=self.progress.steps, improved_at=self.progress.steps)
        if (now := archive.standings) is not None:
            self.progress.update(now)
            for ticket in [ticket for ticket in self._sources if ticket in now.admitted or ticket not in archive.entries]:
                gain = now.distinctness(archive.entries[ticket].evidence) if ticket in now.admitted else 0
                self.chains.mixtures[SPREAD].credit(self._sources.pop(ticket)[1], gain)

    def _train_critic(self, searches: list[Trial], trials: list[Trial]) -> None:
        critic = self.chains.critic
        if isinstance(critic, NetworkCritic):
            if not self._needs_guidance():
                return
            # Tests repeat one policy, which teaches a network little.
            critic.observe([episode for trial in searches for episode in trial.episodes])
            if self.progress.steps > CRITIC_AFTER:
                # Past its first lessons, the critic gets time in proportion to the yield of its moves.
                share = self.chains.mixtures[CLIMB].share_of(GuidedMove)
                effort = 1 if critic.n_updates < CRITIC_TRIAL else np.clip(4 * share, 0.2, 1)
                self._update_credit += effort * sum(trial.steps for trial in searches) / STEPS_PER_UPDATE
            if self._update_credit >= 32:
                n_updates, self._update_credit = int(self._update_credit), 0.0
                critic.train(n_updates, np.array([state.weights for state in self.chains.states if state]))
        elif critic is not None:
            critic.observe([episode for trial in trials for episode in trial.episodes])

    def _needs_guidance(self) -> bool:
        """Whether a network critic is worth its time: a known goal is unmet, or there is none and it is untried."""
        critic = self.chains.critic
        if not isinstance(critic, NetworkCritic):
            return False
        now, target = self.standings, self.settings.target_return
        if target is not None:
            return now is None or len(now.members) < ENOUGH_TO_SPREAD
        if self.hint is not None and self.shortfall() is None:
            return False
        return critic.n_updates < CRITIC_TRIAL or not self.progress.settled()

    def _nominate(self, archive: Archive, trials: list[Trial]) -> None:
        utility = self.settings.utility
        nominees = [
            (trial.evidence, float(utility.values(trial.evidence.net_returns(utility.cost_weight)).mean()))
            for trial in trials
            if trial.evidence is not None and trial.episodes[-1].ending != Ending.ABANDONED
        ]
        taken = archive.offer(nominees, max(MAX_WAITING, self._width // 2))
        for trial in trials:
            if trial.source[0] == SPREAD and trial.ticket in taken:
                self._sources[trial.ticket] = trial.source
                self.chains.mixtures[SPREAD].credit(trial.source[1], 0.05)

    def _tests(self, archive: Archive, size: int) -> list[Trial]:
        under_way = {trial.ticket for trial in self._trials.values() if trial.purpose is Purpose.TEST}
        trials = []

        def run(entry: Entry, n_episodes: int) -> float:
            evidence = entry.evidence
            if evidence.ticket in under_way:
                return 0
            under_way.add(evidence.ticket)
            trials.append(Trial(Purpose.TEST, evidence.ticket, evidence.weights, n_episodes))
            return n_episodes * (entry.length or self.mean_length)

        n_jobs = 0
        for entry, n_episodes in archive.tests_due():
            if (self.test_credit <= 0 and not entry.inherited) or n_jobs >= 2 * size:
                break
            cost = run(entry, n_episodes)
            self.test_credit -= 0 if entry.inherited else cost
            n_jobs += n_episodes * (cost > 0)
        for _ in range(1 + size // 8):
            if self.audit_credit > 0 and (audit := archive.next_audit()) is not None:
                self.audit_credit -= run(*audit)
        self.audit_credit = min(self.audit_credit, 4 * size * self.mean_length)
        return trials

    def _spreading_share(self) -> float:
        now = self.standings
        if now is None or not len(now.members) or self.settings.fixed_temperature is not None:
            return 0
        if self.settings.target_return is not None:
            return SPREADING_TARGET
        if not self.progress.settled() or now.best_mean <= self.progress.random_return + now.rounding:
            return 0
        return SPREADING_UNSOLVED if self.shortfall() else SPREADING

    def _idle(self, width: int) -> int:
        return width - sum(trial.size - len(trial.episodes) for trial in self._trials.values())

    def _issue(self, trials: list[Trial]) -> list[Job]:
        jobs = []
        for trial in trials:
            ticket = self._new_ticket()
            self._trials[ticket] = trial
            jobs += [Job(ticket, trial.weights, trial.floor)] * trial.size
        return jobs

    def _new_ticket(self) -> int:
        self.last_ticket += 1
        return self.last_ticket
