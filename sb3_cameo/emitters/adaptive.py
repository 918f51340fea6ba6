"""The default search: tempered, resampled chains that first climb and then spread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sb3_cameo.archive.behaviour import crowding, squared_distances
from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.verdicts import Verdicts
from sb3_cameo.emitters.base import Setup
from sb3_cameo.emitters.chains import Chains, Draw, Step
from sb3_cameo.guidance.guided import GuidedMove
from sb3_cameo.guidance.table_critic import TableCritic
from sb3_cameo.mcmc.tempering import ladder, resample, score_spread
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rollouts import Ending
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial

CLIMB, EXPLORE, SPREAD = range(3)


@dataclass(frozen=True)
class AdaptiveSettings:
    """
    :param hot: Chains hotter than this share of the returns' spread follow curiosity more than return
    :param resample: The chance, at each iteration, that a climbing chain takes another's state
    :param resample_member: That a spreading chain takes a good policy's
    :param tournament: That policy is the winner among this many
    :param by_novelty: The share of those tournaments that curiosity decides, in place of crowding
    :param by_margin: The share that the margin above the level decides, where returns vary
    :param refresh: How readily an incumbent is run again, which finds out a lucky one
    :param max_episodes: The most episodes of a candidate, and of an incumbent
    :param jump_power: A spreading move is credited with this power of its jump, since noise flatters small ones
    :param spread_memory: The proposals over which that credit is averaged
    :param curiosity_allowance: What curiosity may add to a log utility, as far as abandoning an episode is concerned
    """

    hot: float = 0.1
    resample: float = 0.15
    resample_member: float = 0.8
    tournament: int = 6
    by_novelty: float = 0.3
    by_margin: float = 0.15
    refresh: float = 0.3
    max_episodes: tuple[int, int] = (8, 24)
    jump_power: float = 0.6
    spread_memory: int = 1500
    curiosity_allowance: float = 3.0


class AdaptiveChains(Chains):
    """
    Chains that trade exactness for speed.

    Their temperatures form a ladder that follows the scores, they resample each other's states, and a losing
    candidate is dropped early. Once there is a set, most of them spread from its members under a flat utility.
    A chain may have several candidates under way; each is judged against the incumbent of the moment.
    """

    n_mixtures = 3
    tuning = AdaptiveSettings()
    adapting = True

    def __init__(self, setup: Setup):
        super().__init__(setup)
        settings = self.settings
        guided = any(isinstance(move, GuidedMove) for move in settings.moves)
        if guided and setup.actor.tabular and setup.features.n_actions is not None:
            self.critic = TableCritic(setup.features, self.curiosity is not None)
        self.stale[:] = False
        self._continued: list[Step] = []
        self._ladder = ladder(settings.n_chains)
        self.spreading = np.zeros(settings.n_chains, bool)
        #: Each chain's recent env steps for a candidate.
        self.costs = np.ones(settings.n_chains)
        #: The most that any episode gained from some step on.
        self.max_rise = 0.0
        # The spreading trials that were just offered to the archive, and its good policies of this layout.
        self._offered: list[Step] = []
        self._good = np.zeros(0, int)
        self._leaders: list[Evidence] = []
        self.mixtures[SPREAD].memory = self.tuning.spread_memory
        self.verdicts: Verdicts | None = None
        self.spread, self.noise, self._enough = 1.0, np.nan, np.inf

    def _trace_capacity(self) -> int:
        return min(super()._trace_capacity(), 32)

    @property
    def bases(self) -> list[Basis]:
        return self.basis.variants

    def draws(self) -> list[list[tuple[int, Draw]]]:
        return self.trace.aligned(min(self.trace.iterations) // 4)

    def interrupt(self) -> None:
        super().interrupt()
        self._continued = []

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"adaptive": {"costs": self.costs, "max_rise": self.max_rise}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "adaptive" in state:
            self.costs = np.resize(state["adaptive"]["costs"], len(self.states))
            self.max_rise = state["adaptive"]["max_rise"].item()

    def _adapt(self, status: Status) -> None:
        """Set the temperatures and the chains' roles, and credit each move for what the archive has taken."""
        self.verdicts = now = status.now
        self.limits, self._leaders = status.archive.limits, status.leaders(self.basis.actor)
        scores = [self.score(state, self.spread) for state in self.states if state is not None]
        self.spread = score_spread(np.concatenate([status.random_returns[:32], scores]))
        self.noise, self._good, self._enough = np.nan, np.zeros(0, int), status.enough
        if now is not None and now.estimates.leader is not None:
            self.noise = np.sqrt(now.estimates.pooled)
            if limits := self.limits:
                self.noise += limits.penalty(limits.most + np.sqrt(now.estimates.cost_variances.mean(0)))
            self._good = np.array([row for row in now.good if now.candidates[row].actor is self.basis.actor], int)
            for trial in self._offered:
                self.mixtures[SPREAD].credit(
                    trial.move[1], trial.jump**self.tuning.jump_power * status.holds(trial.uid)
                )
        n_chains, self._offered = len(self.states), []
        share = status.spreading_share if len(self._good) else 0
        self.spreading = np.arange(n_chains) >= n_chains - round(share * n_chains)
        self.temperatures = self.spread * np.where(self.spreading, self._ladder.min(), self._ladder)

    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        self._adapt(status)
        trials, self._continued = self._continued, []
        n_episodes -= sum(trial.size for trial in trials)
        return [*trials, *self._propose(max(n_episodes, 1))]

    def _propose(self, n_episodes: int) -> list[Step]:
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
            trials.append(Step(state.weights, uid=state.uid, evidence=state, chain=chain))
            self.busy[chain] += 1
        for trial in self._trials_for(chains[~refreshing], 1):
            trial.floor = self._floor(trial)
            trials.append(trial)
        return trials

    def _resample(self, chains: list[int], ready: np.ndarray) -> None:
        now, novelties = self.verdicts, None
        spreading = [chain for chain in chains if self.spreading[chain]]
        if now is not None and spreading:
            for chain, member in zip(spreading, self._parents(now, len(spreading)), strict=True):
                if (
                    self.rng.random() < self.tuning.resample_member
                    or self.score(self._state(chain), self.spread) < now.level
                ):
                    self.states[chain] = member
        for chain in chains:
            if chain not in spreading and self.rng.random() < self.tuning.resample:
                pool = [*(self._state(other) for other in ready), *self._leaders]
                novelties = novelties or self._novelties(pool)
                weights = np.array([self._log_utility(chain, state, novelties) for state in pool])
                self.states[chain] = pool[resample(self.rng, weights)]

    def _parents(self, now: Verdicts, n: int) -> list[Evidence]:
        """Members to spread from. Each won a tournament: as the least crowded, the most novel or the surest."""
        rivals, points = (
            self._good[self.rng.integers(len(self._good), size=(n, self.tuning.tournament))],
            now.positions.points,
        )
        appeal = -crowding(squared_distances(points[rivals.ravel()], points[now.good])).reshape(rivals.shape)
        chances = self.rng.random(n)
        if self.curiosity is not None and (curious := chances < self.tuning.by_novelty).any():
            paths = [now.candidates[row].evidence.path for row in rivals[curious].ravel().tolist()]
            appeal[curious] = self.curiosity.novelty(paths).reshape(-1, self.tuning.tournament)
        if self.noise:
            sure = chances > 1 - self.tuning.by_margin
            appeal[sure] = (now.estimates.mean - now.estimates.error)[rivals[sure]]
        return [now.candidates[row].evidence for row in rivals[np.arange(n), appeal.argmax(1)].tolist()]

    def _wants_refresh(self, chain: int) -> bool:
        n_episodes = len(self._state(chain).outcomes)
        if self.noise == 0 or self.spreading[chain] or n_episodes >= self.tuning.max_episodes[1]:
            return False
        return self.rng.random() < self.tuning.refresh * self._episodes_needed(chain) / (1 + n_episodes)

    def _episodes_needed(self, chain: int) -> int:
        if self.settings.utility.n_episodes is not None:
            return self.settings.utility.n_episodes
        if self.noise == 0 or self.spreading[chain]:
            return 1
        if np.isnan(self.noise):
            return 2
        return int(np.clip(np.square(self.noise / self.temperatures[chain]), 1, self.tuning.max_episodes[0]))

    def _floor(self, trial: Step) -> float:
        """The return below which an episode can no longer get its candidate accepted or nominated."""
        if trial.threshold is None or np.isnan(self.noise):
            return -np.inf
        assert self.verdicts is not None
        chain = trial.chain
        incumbent = min(self.score(self._state(chain), self.spread), self._plateau(chain))
        allowance = 0 if self.spreading[chain] else self.tuning.curiosity_allowance - trial.threshold
        needed = incumbent - self.temperatures[chain] * max(allowance, 0)
        return min(needed, self.verdicts.level) - self.max_rise

    def _learn_from(self, evidence: Evidence) -> None:
        """Replace an incumbent's evidence with some that has more episodes, or is free of selection."""
        for chain, state in enumerate(self.states):
            if state is not None and state.uid == evidence.uid:
                self.states[chain] = evidence

    def observe(self, trials: Sequence[Trial], status: Status) -> None:
        self.max_rise = max([self.max_rise, *(episode.rise for trial in trials for episode in trial.episodes)])
        held = {state.uid for state in self.states if state is not None}
        for trial in trials:
            if trial.uid in held and trial.evidence is not None and not isinstance(trial, Step):
                self._learn_from(trial.evidence)
        if self.critic is not None:
            self.critic.observe([episode for trial in trials for episode in trial.whole_episodes])

    def _measured(self, trial: Step, evidence: Evidence) -> None:
        if len(evidence.outcomes) == trial.size:
            self.costs[trial.chain] = trial.steps
            super()._measured(trial, evidence)
        else:
            self._learn_from(evidence)

    def _judge_candidate(self, trial: Step, evidence: Evidence, threshold: float, novelties: dict[int, float]) -> None:
        chain, (role, arm) = trial.chain, trial.move
        n_episodes, state = len(evidence.outcomes), self._state(trial.chain)
        self.costs[chain] += (trial.steps - self.costs[chain]) / 8
        if n_episodes == trial.size:
            self.mixtures[role].charge(arm, trial.steps)
        else:
            self.mixtures[role].credit(arm, 0, trial.steps)
        abandoned = trial.episodes[-1].ending == Ending.ABANDONED
        gain = -np.inf if abandoned else self._gain(trial, evidence, novelties)
        if gain > threshold and (missing := self._episodes_needed(chain) - n_episodes) > 0:
            self._continued.append(replace(trial, size=min(missing, n_episodes), floor=-np.inf, episodes=[]))
            self.busy[chain] += 1
            return
        if role == SPREAD:
            self._offered.append(trial)
        if gain > threshold and role != SPREAD:
            improvement = self.score(evidence, self.spread) - self.score(state, self.spread)
            doubt = np.nan_to_num(self.noise) / np.sqrt(n_episodes) / 2
            novelty = max(gain - improvement / self.temperatures[chain], 0)
            self.mixtures[role].credit(arm, max(improvement - doubt, 0) / self.spread + 0.01 * novelty)
        self._finish(trial, evidence if gain > threshold else None, novelties.get(evidence.uid, np.nan))

    def _roles(self, chains: np.ndarray) -> np.ndarray:
        return np.where(
            self.spreading[chains], SPREAD, np.where(self._ladder[chains] > self.tuning.hot, EXPLORE, CLIMB)
        )

    def _plateau(self, chain: int) -> float:
        return self._enough if self.spreading[chain] else np.inf
