"""The default search: tempered, resampled chains that first climb and then spread."""

from collections.abc import Callable, Sequence

import numpy as np

from sb3_cameo.archive.archive import Archive
from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.standings import Standings
from sb3_cameo.mcmc.tempering import ladder, resample, score_spread
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rollouts import Ending
from sb3_cameo.search.chains import Chains, Draw
from sb3_cameo.search.settings import Settings
from sb3_cameo.search.trials import Purpose, Trial

CLIMB, EXPLORE, SPREAD = range(3)
# Chains hotter than this share of the spread follow curiosity more than return.
HOT = 0.1
# The chance, at each iteration, that a chain takes another's state, or a spreading chain a member's.
RESAMPLE, RESAMPLE_MEMBER = 0.15, 0.8
# That member is the winner among this many.
TOURNAMENT = 6
# The shares of these tournaments that curiosity decides, and where returns vary, the margin above the level.
BY_NOVELTY, BY_MARGIN = 0.3, 0.15
# A lucky incumbent is found out by further episodes, up to this many.
REFRESH, MAX_INCUMBENT_EPISODES = 0.3, 24
MAX_CANDIDATE_EPISODES = 8
# A spreading move is credited with this power of its jump, over about this many proposals.
JUMP_POWER, SPREAD_MEMORY = 0.6, 1500
# What curiosity may add to a candidate's log utility, as far as abandoning its episode is concerned.
CURIOSITY_ALLOWANCE = 3.0


class AdaptiveChains(Chains):
    """
    Chains that trade exactness for speed.

    Their temperatures form a ladder that follows the scores, they resample each other's states, and a losing
    candidate is dropped early. Once there is a set, most of them spread from its members under a flat utility.
    A chain may have several candidates under way; each is judged against the incumbent of the moment.
    """

    n_mixtures = 3
    adapting = True

    def __init__(self, settings: Settings, basis: Basis, rng: np.random.Generator, new_ticket: Callable[[], int]):
        super().__init__(settings, basis, rng, new_ticket)
        self._ladder = ladder(settings.n_chains)
        self.spreading = np.zeros(settings.n_chains, bool)
        #: Each chain's recent env steps for a candidate.
        self.costs = np.ones(settings.n_chains)
        #: The most that any episode gained from some step on.
        self.max_rise = 0.0
        # The arm behind each nominee that awaits its verdict, and what its jump makes it worth.
        self._nominated: dict[int, tuple[int, float]] = {}
        self.mixtures[SPREAD].memory = SPREAD_MEMORY
        self.standings: Standings | None = None
        self.spread, self.noise = 1.0, np.nan

    def _trace_capacity(self) -> int:
        return min(super()._trace_capacity(), 32)

    @property
    def bases(self) -> list[Basis]:
        return self.basis.variants

    def draws(self) -> list[list[tuple[int, Draw]]]:
        return self.trace.aligned(min(self.trace.iterations) // 4)

    def adapt(self, standings: Standings | None, random_returns: np.ndarray, spreading_share: float) -> None:
        """Set the temperatures and the chains' roles."""
        self.standings = standings
        scores = [self.score(state, self.spread) for state in self.states if state is not None]
        self.spread = score_spread(np.concatenate([random_returns, scores]))
        self.noise = np.sqrt(standings.pooled) if standings is not None and standings.leader is not None else np.nan
        n_chains = len(self.states)
        self.spreading = np.arange(n_chains) >= n_chains - round(spreading_share * n_chains)
        self.temperatures = self.spread * np.where(self.spreading, self._ladder.min(), self._ladder)

    def propose(self, n_episodes: int) -> list[Trial]:
        ready = np.array([state is not None for state in self.states]) & ~self.stale
        starting = np.flatnonzero(~ready & (self.busy == 0))[:n_episodes]
        trials = self._trials_for(starting, self.settings.utility.n_episodes or 1)
        if (n_episodes := n_episodes - len(trials)) == 0:
            return trials
        if not ready.any():
            return trials + self._trials_for(self.rng.integers(len(ready), size=n_episodes), 1)
        # Each chain gets the same number of env steps, however long its episodes are.
        shares = ready / self.costs
        chains = self.rng.choice(len(ready), n_episodes, p=shares / shares.sum())
        self._resample(sorted(set(chains.tolist())), np.flatnonzero(ready))
        refreshing = np.array([self._wants_refresh(chain) for chain in chains], bool)
        for chain in chains[refreshing].tolist():
            state = self._state(chain)
            trials.append(Trial(Purpose.REFRESH, state.ticket, state.weights, chain=chain, evidence=state))
            self.busy[chain] += 1
        for trial in self._trials_for(chains[~refreshing], 1):
            trial.floor = self._floor(trial)
            trials.append(trial)
        return trials

    def _resample(self, chains: list[int], ready: np.ndarray) -> None:
        now, novelties = self.standings, None
        spreading = [chain for chain in chains if self.spreading[chain]] if now is not None and len(now.members) else []
        if now is not None and spreading:
            for chain, member in zip(spreading, self._parents(now, len(spreading)), strict=True):
                if self.rng.random() < RESAMPLE_MEMBER or self.score(self._state(chain), self.spread) < now.low_level:
                    self.states[chain] = member
        for chain in chains:
            if chain not in spreading and self.rng.random() < RESAMPLE:
                pool = [self._state(other) for other in ready]
                if now is not None and now.best is not None:
                    pool.append(now.entries[now.best].evidence)
                novelties = novelties or self._novelties(pool)
                weights = np.array([self._log_utility(chain, state, novelties) for state in pool])
                self.states[chain] = pool[resample(self.rng, weights)]

    def _parents(self, now: Standings, n: int) -> list[Evidence]:
        """Members to spread from. Each won a tournament: as the least crowded, the most novel or the surest."""
        rivals = now.members[self.rng.integers(len(now.members), size=(n, TOURNAMENT))]
        appeal = -now.crowding(now.positions[rivals.ravel()]).reshape(rivals.shape)
        chances = self.rng.random(n)
        if self.curiosity is not None and (curious := chances < BY_NOVELTY).any():
            paths = [rival.path for rival in now.evidence(rivals[curious].ravel())]
            appeal[curious] = self.curiosity.novelty(paths).reshape(-1, TOURNAMENT)
        if now.steady[rivals].mean() < 0.5:
            sure = chances > 1 - BY_MARGIN
            appeal[sure] = (now.mean - now.error)[rivals[sure]]
        return now.evidence(rivals[np.arange(n), appeal.argmax(1)])

    def _wants_refresh(self, chain: int) -> bool:
        n_episodes = len(self._state(chain).outcomes)
        if self.noise == 0 or self.spreading[chain] or n_episodes >= MAX_INCUMBENT_EPISODES:
            return False
        return self.rng.random() < REFRESH * self._episodes_needed(chain) / (1 + n_episodes)

    def _episodes_needed(self, chain: int) -> int:
        if self.settings.utility.n_episodes is not None:
            return self.settings.utility.n_episodes
        if self.noise == 0 or self.spreading[chain]:
            return 1
        if np.isnan(self.noise):
            return 2
        return int(np.clip(np.square(self.noise / self.temperatures[chain]), 1, MAX_CANDIDATE_EPISODES))

    def _floor(self, trial: Trial) -> float:
        """The return below which an episode can no longer get its candidate accepted or nominated."""
        if trial.purpose is not Purpose.CANDIDATE or np.isnan(self.noise):
            return -np.inf
        assert self.standings is not None
        chain = trial.chain
        incumbent = min(self.score(self._state(chain), self.spread), self._plateau(chain))
        allowance = 0 if self.spreading[chain] else CURIOSITY_ALLOWANCE - trial.threshold
        needed = incumbent - self.temperatures[chain] * max(allowance, 0)
        return min(needed, self.standings.low_level) - self.max_rise

    def learn_from(self, evidence: Evidence) -> None:
        """Replace an incumbent's evidence with the archive's, which is free of selection."""
        for chain, state in enumerate(self.states):
            if state is not None and state.ticket == evidence.ticket:
                self.states[chain] = evidence

    def consider(self, evidence: Evidence) -> None:
        """Put a policy from elsewhere in place of a climbing chain's state, if it did better."""
        state = self.states[chain := self.rng.integers(max((~self.spreading).sum(), 1))]
        if state is not None and self.score(evidence, self.spread) > self.score(state, self.spread):
            self.states[chain] = evidence

    def follow_verdicts(self, trials: Sequence[Trial], archive: Archive) -> None:
        """Credit each spreading move with the members that it gave, and charge it for their tests."""
        mixture, now = self.mixtures[SPREAD], archive.standings
        assert now is not None
        for trial in trials:
            if trial.purpose is Purpose.TEST and trial.ticket in self._nominated:
                mixture.credit(self._nominated[trial.ticket][0], 0, trial.steps)
            elif trial.source[0] == SPREAD and trial.ticket in archive.entries:
                # Noise makes the nominees of a small step look as new as those of a large one, but they are not.
                arm, worth = self._nominated[trial.ticket] = trial.source[1], trial.jump**JUMP_POWER
                mixture.credit(arm, 0.05 * worth)
        for ticket in [ticket for ticket in self._nominated if ticket in now.admitted or ticket not in archive.entries]:
            arm, worth = self._nominated.pop(ticket)
            if ticket in now.admitted:
                mixture.credit(arm, worth * now.distinctness(archive.entries[ticket].evidence))

    def judge(self, trials: Sequence[Trial]) -> list[Trial]:
        self.max_rise = max([self.max_rise, *(episode.rise for trial in trials for episode in trial.episodes)])
        return super().judge(trials)

    def _measured(self, trial: Trial, evidence: Evidence) -> None:
        if trial.purpose is Purpose.START:
            self.costs[trial.chain] = trial.steps
            super()._measured(trial, evidence)
        else:
            self.learn_from(evidence)

    def _judge_candidate(self, trial: Trial, evidence: Evidence, novelties: dict[int, float]) -> bool:
        chain, (role, arm) = trial.chain, trial.source
        n_episodes, state = len(evidence.outcomes), self._state(trial.chain)
        self.costs[chain] += (trial.steps - self.costs[chain]) / 8
        if n_episodes == trial.size:
            self.mixtures[role].charge(arm, trial.steps)
        else:
            self.mixtures[role].credit(arm, 0, trial.steps)
        abandoned = trial.episodes[-1].ending == Ending.ABANDONED
        gain = -np.inf if abandoned else self._gain(trial, evidence, novelties)
        if gain > trial.threshold and (missing := self._episodes_needed(chain) - n_episodes) > 0:
            trial.size, trial.floor, trial.episodes = min(missing, n_episodes), -np.inf, []
            return True
        if gain > trial.threshold and role != SPREAD:
            improvement = self.score(evidence, self.spread) - self.score(state, self.spread)
            doubt = np.nan_to_num(self.noise) / np.sqrt(n_episodes) / 2
            novelty = max(gain - improvement / self.temperatures[chain], 0)
            self.mixtures[role].credit(arm, max(improvement - doubt, 0) / self.spread + 0.01 * novelty)
        self._finish(trial, evidence if gain > trial.threshold else None, novelties.get(evidence.ticket, np.nan))
        return False

    def _roles(self, chains: np.ndarray) -> np.ndarray:
        return np.where(self.spreading[chains], SPREAD, np.where(self._ladder[chains] > HOT, EXPLORE, CLIMB))

    def _plateau(self, chain: int) -> float:
        return self.standings.level if self.standings is not None and self.spreading[chain] else np.inf
