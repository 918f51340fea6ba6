"""Metropolis chains over a policy's weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sb3_cameo.archive.evidence import LENGTH, Evidence
from sb3_cameo.curiosity import Curiosity
from sb3_cameo.guidance.bootstrap import BootstrapCritic
from sb3_cameo.guidance.critic import Critic
from sb3_cameo.mcmc.acceptance import delayed_correction, draw_thresholds
from sb3_cameo.mcmc.mixture import Mixture
from sb3_cameo.mcmc.trace import Trace
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rollouts import Transitions
from sb3_cameo.search.offspring import offspring
from sb3_cameo.search.settings import Settings
from sb3_cameo.search.trials import Purpose, Trial

# Iterations of each chain during which the mixture and the bootstrap's critic adapt.
BURN_IN = 100
# Most iterations by which a chain may lead the slowest.
MAX_LEAD = 8
# The least log utility ratio that a screen may claim. It keeps every move possible, however wrong the critic is.
SCREEN_FLOOR = -2.0
# The trace holds about this many numbers at most.
TRACE_SIZE = 2**23


class Draw(NamedTuple):
    """A chain's state after an iteration, its acceptances so far, and the novelty of the policy that it last ran."""

    evidence: Evidence
    accepted: int
    novelty: float


class Chains:
    """
    Independent chains at one fixed temperature, each with one trial under way at a time.

    An incumbent keeps the estimate with which it was accepted, so the chains are exact pseudo-marginal samplers.

    :param new_ticket: Gives a number that has not been used
    """

    n_mixtures = 1

    def __init__(self, settings: Settings, basis: Basis, rng: np.random.Generator, new_ticket: Callable[[], int]):
        self.settings, self.basis, self.rng, self.new_ticket = settings, basis, rng, new_ticket
        self.curiosity: Curiosity | None = None
        self.bootstrap: BootstrapCritic | None = None
        self.critic: Critic | None = None
        n_chains = settings.n_chains
        self.states: list[Evidence | None] = [None] * n_chains
        #: Chains whose score must be measured again before they move.
        self.stale = np.zeros(n_chains, bool)
        self.busy = np.zeros(n_chains, int)
        self.accepted = np.zeros(n_chains, int)
        self.mixtures = [Mixture(settings.moves, settings.prior) for _ in range(self.n_mixtures)]
        self.trace: Trace[Draw] = Trace(n_chains, self._trace_capacity())
        self.temperatures = np.full(n_chains, settings.fixed_temperature or np.nan)
        self.acceptance_rate = self.novelty = np.nan

    def _trace_capacity(self) -> int:
        actor = self.basis.actor
        size = actor.n_weights + 256 + (0 if actor.tabular else 64 * actor.n_inputs)
        return int(np.clip(TRACE_SIZE // (self.settings.n_chains * size), 4, 4096))

    @property
    def bases(self) -> list[Basis]:
        """The coordinates in which policies may move. Each keeps to those that suit it, and a fresh draw takes any."""
        return [self.basis]

    @property
    def adapting(self) -> bool:
        """Whether the proposals may still learn."""
        return min(self.trace.iterations) < BURN_IN

    @property
    def _bootstrap_decides(self) -> bool:
        return self.bootstrap is not None and self.bootstrap.settings.decides

    def draws(self) -> list[list[tuple[int, Draw]]]:
        """Each chain's (iteration, draw) pairs, without the burn-in: its first quarter, and at least ``BURN_IN``."""
        return self.trace.aligned(max(BURN_IN, min(self.trace.iterations) // 4))

    def sample(self, n: int | None) -> list[Evidence]:
        """Up to ``n`` draws: the last of each chain, then ever finer fill-ins, so that any prefix is far apart."""
        rows = list(zip(*self.draws(), strict=True))[::-1]
        order = sorted(range(len(rows)), key=lambda row: f"{row:032b}"[::-1])
        return [draw.evidence for row in order for _, draw in rows[row]][:n]

    def propose(self, n_episodes: int) -> list[Trial]:
        """Trials of about ``n_episodes`` in all, or fewer if the chains are busy."""
        size = self.settings.utility.n_episodes or 1
        trials: list[Trial] = []
        # A screen may turn every candidate down at no cost, so try a few times.
        for _ in range(8):
            iterations = np.array(self.trace.iterations)
            # Chains wait for one another at the end of burn-in, and never drift far apart.
            limit = BURN_IN if self.adapting else iterations.min() + MAX_LEAD
            idle = np.flatnonzero((self.busy == 0) & (iterations < limit))
            idle = idle[np.argsort(iterations[idle], kind="stable")][: -(-n_episodes // size) - len(trials)]
            if not len(idle):
                break
            trials += self._trials_for(idle, size)
        return trials

    def _trials_for(self, chains: np.ndarray, size: int) -> list[Trial]:
        ready = np.array([self.states[chain] is not None and not self.stale[chain] for chain in chains], bool)
        trials = [self._start(chain, size) for chain in chains[~ready].tolist()]
        if ready.any():
            trials += self._candidates(chains[ready], size)
        for trial in trials:
            self.busy[trial.chain] += 1
        return trials

    def _start(self, chain: int, size: int) -> Trial:
        if (state := self.states[chain]) is not None:
            return Trial(Purpose.START, state.ticket, state.weights, size, chain=chain)
        position = self.settings.prior.initial(self.rng, (1, self.basis.actor.n_weights))
        weights = self.bases[chain % len(self.bases)].to_weights(position)[0]
        return Trial(Purpose.START, self.new_ticket(), weights, size, chain=chain, random=True)

    def _candidates(self, chains: np.ndarray, size: int) -> list[Trial]:
        """A candidate for each of these chains, unless a screen turns it down."""
        roles, trials = self._roles(chains), []
        population = np.array([state.weights for state in self.states if state is not None])
        for role in sorted(set(roles.tolist())):
            movers = chains[roles == role].tolist()
            parents = [self._state(chain) for chain in movers]
            made = offspring(self.rng, self.mixtures[role], self.bases, parents, population, self.critic)
            thresholds = draw_thresholds(self.rng, made.log_ratios)
            for row, chain in enumerate(movers):
                trial = Trial(Purpose.CANDIDATE, self.new_ticket(), made.weights[row].copy(), size, chain=chain)
                trial.threshold, trial.log_ratio = thresholds[row], made.log_ratios[row]
                trial.source, trial.jump = (role, made.arms[row]), made.jumps[row]
                if self.bootstrap is None or self._screen(self.bootstrap, trial):
                    trials.append(trial)
        return trials

    def _screen(self, critic: BootstrapCritic, trial: Trial) -> bool:
        """Judge a candidate by the bootstrap, and return whether it is to be run."""
        chain, state = trial.chain, self._state(trial.chain)
        if critic.settings.decides:
            weight = getattr(self.curiosity, "reward_weight", None)
            extra = weight * self.curiosity.error(state.path) if self.curiosity and weight else 0.0
            gain = critic.gain(state.weights, state.path, trial.weights, extra) / self.temperatures[chain]
            # The winner is run, so that the draw is recorded with its own episodes.
            if gain <= trial.threshold:
                trial.ticket, trial.weights = state.ticket, state.weights
            trial.threshold = -np.inf
            return True
        trial.screened = self._screen_ratio(critic, state, trial.weights, trial.log_ratio, chain)
        if -self.rng.standard_exponential() < trial.screened:
            return True
        self._finish(trial, None, np.nan)
        return False

    def _screen_ratio(
        self, critic: BootstrapCritic, state: Evidence, weights: np.ndarray, log_ratio: float, chain: int
    ) -> float:
        gain = critic.gain(state.weights, state.path, weights) * state.outcomes[:, LENGTH].mean()
        return max(gain / self.temperatures[chain], SCREEN_FLOOR) + log_ratio

    def judge(self, trials: Sequence[Trial]) -> list[Trial]:
        """Accept or reject after these trials, and return any that go on with more episodes."""
        paths = [trial.evidence.path for trial in trials if trial.evidence is not None]
        if paths and (self.curiosity or self.bootstrap):
            steps = Transitions.join(paths)
            if self.curiosity:
                self.curiosity.update(steps)
            if self.bootstrap and (self.adapting or self._bootstrap_decides):
                self.bootstrap.update(steps)
        novelties = self._novelties([trial.evidence for trial in trials])
        continued = []
        for trial in trials:
            assert trial.evidence is not None
            if trial.purpose is not Purpose.CANDIDATE:
                self._measured(trial, trial.evidence)
            elif self._bootstrap_decides:
                self._finish(trial, trial.evidence, novelties.get(trial.ticket, np.nan))
            elif self._judge_candidate(trial, trial.evidence, novelties):
                continued.append(trial)
                continue
            self.busy[trial.chain] -= 1
        return continued

    def _measured(self, trial: Trial, evidence: Evidence) -> None:
        self.states[trial.chain] = evidence
        self.stale[trial.chain] = False

    def _judge_candidate(self, trial: Trial, evidence: Evidence, novelties: dict[int, float]) -> bool:
        gain = self._gain(trial, evidence, novelties)
        if self.adapting:
            role, arm = trial.source
            self.mixtures[role].charge(arm, trial.steps)
            self.mixtures[role].credit(arm, trial.jump * (gain > trial.threshold))
        self._finish(trial, evidence if gain > trial.threshold else None, novelties.get(evidence.ticket, np.nan))
        return False

    def _gain(self, trial: Trial, evidence: Evidence, novelties: dict[int, float]) -> float:
        """The candidate's log utility less the incumbent's, corrected for any screen."""
        chain, state = trial.chain, self._state(trial.chain)
        gain = self._log_utility(chain, evidence, novelties) - self._log_utility(chain, state, novelties)
        if self.bootstrap is not None:
            backward = self._screen_ratio(self.bootstrap, evidence, state.weights, -trial.log_ratio, chain)
            gain += delayed_correction(trial.screened, backward)
        return gain

    def _log_utility(self, chain: int, evidence: Evidence, novelties: dict[int, float]) -> float:
        temperature = self.temperatures[chain]
        bonus = self.curiosity.log_utility(np.asarray(novelties[evidence.ticket]), temperature) if self.curiosity else 0
        return min(self.score(evidence, temperature), self._plateau(chain)) / temperature + float(bonus)

    def score(self, evidence: Evidence, temperature: float) -> float:
        """A policy's worth, in units of return."""
        utility = self.settings.utility
        return utility.score(evidence.net_returns(utility.cost_weight), temperature)

    def _novelties(self, others: Sequence[Evidence | None]) -> dict[int, float]:
        """The novelty, by ticket, of these policies and of the incumbents."""
        paths = {item.ticket: item.path for item in (*self.states, *others) if item is not None}
        if self.curiosity is None or not paths:
            return {}
        return dict(zip(paths, self.curiosity.novelty(list(paths.values())).tolist(), strict=True))

    def _finish(self, trial: Trial, accepted: Evidence | None, novelty: float) -> None:
        chain = trial.chain
        moved = accepted is not None and accepted.ticket != self._state(chain).ticket
        self.states[chain] = accepted or self.states[chain]
        self.accepted[chain] += moved
        self.stale[chain] |= self.settings.utility.reestimate and not self._bootstrap_decides
        self.trace.record(chain, Draw(self._state(chain), int(self.accepted[chain]), novelty))
        self.acceptance_rate = _smooth(self.acceptance_rate, moved)
        self.novelty = _smooth(self.novelty, novelty)

    def _state(self, chain: int) -> Evidence:
        state = self.states[chain]
        assert state is not None
        return state

    def _roles(self, chains: np.ndarray) -> np.ndarray:
        """The mixture that each chain uses."""
        return np.zeros(len(chains), int)

    def _plateau(self, chain: int) -> float:
        """The score above which a chain's utility is flat."""
        return np.inf


def _smooth(average: float, value: float) -> float:
    if np.isnan(value):
        return average
    return float(value) if np.isnan(average) else average + (value - average) / 100
