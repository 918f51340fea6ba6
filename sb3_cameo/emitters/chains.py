"""Metropolis chains over a policy's weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sb3_cameo.archive.evidence import LENGTH, Evidence, pack_evidence, unpack_evidence
from sb3_cameo.archive.limits import Limits
from sb3_cameo.emitters.base import Emitter, Setup
from sb3_cameo.emitters.offspring import offspring
from sb3_cameo.guidance.bootstrap import BootstrapCritic
from sb3_cameo.guidance.table_critic import TableCritic
from sb3_cameo.mcmc.acceptance import delayed_correction, draw_thresholds
from sb3_cameo.mcmc.mixture import Mixture
from sb3_cameo.mcmc.trace import Trace
from sb3_cameo.policies.basis import Basis
from sb3_cameo.rollouts import Transitions
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial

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


@dataclass(eq=False)
class Step(Trial):
    """
    A chain's trial: of a candidate, or of its incumbent.

    :param threshold: The gain in log utility that a candidate needs; None for an incumbent
    :param move: The mixture and the arm that proposed a candidate
    :param log_ratio: Its log prior ratio plus the Hastings term
    :param jump: Its distance from the position that it was proposed from
    :param screened: The log ratio with which it passed the bootstrap's screen
    """

    chain: int = 0
    threshold: float | None = None
    move: tuple[int, int] = (0, 0)
    log_ratio: float = 0.0
    jump: float = 0.0
    screened: float = 0.0


class Chains(Emitter):
    """
    Independent chains at one fixed temperature, each with one trial under way at a time.

    An incumbent keeps the estimate with which it was accepted, so the chains are exact pseudo-marginal samplers.
    """

    name = "chains"
    n_mixtures = 1

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.settings = settings = setup.settings
        self.basis, self.curiosity = setup.basis, setup.curiosity
        self.bootstrap: BootstrapCritic | None = None
        if settings.bootstrap is not None:
            self.bootstrap = BootstrapCritic(settings.bootstrap, setup.actor, setup.features, self.rng)
        self.critic: TableCritic | None = None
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
        self.limits = Limits()
        if setup.trained is not None:
            self.states, self.stale[:] = [setup.trained] * n_chains, True

    def interrupt(self) -> None:
        self.busy[:] = 0

    def doubt(self) -> None:
        self.stale[:] = True

    def metrics(self) -> dict[str, float]:
        return {
            "train/acceptance_rate": float(self.acceptance_rate),
            "train/temperature": float(np.median(self.temperatures)),
            "train/curiosity_error": float(self.novelty),
        }

    def _trace_capacity(self) -> int:
        actor = self.basis.actor
        size = actor.n_weights + 256 + (0 if actor.indexed else 64 * actor.n_inputs)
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

    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        size = self.settings.utility.n_episodes or 1
        trials: list[Step] = []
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

    def _trials_for(self, chains: np.ndarray, size: int) -> list[Step]:
        ready = np.array([self.states[chain] is not None and not self.stale[chain] for chain in chains], bool)
        trials = [self._start(chain, size) for chain in chains[~ready].tolist()]
        if ready.any():
            trials += self._candidates(chains[ready], size)
        for trial in trials:
            self.busy[trial.chain] += 1
        return trials

    def _start(self, chain: int, size: int) -> Step:
        if (state := self.states[chain]) is not None:
            return Step(state.weights, size, uid=state.uid, chain=chain)
        position = self.settings.prior.initial(self.rng, (1, self.basis.actor.n_weights))
        weights = self.bases[chain % len(self.bases)].to_weights(position)[0]
        return Step(weights, size, chain=chain)

    def _candidates(self, chains: np.ndarray, size: int) -> list[Step]:
        """A candidate for each of these chains, unless a screen turns it down."""
        roles, trials = self._roles(chains), []
        population = np.array([state.weights for state in self.states if state is not None])
        for role in sorted(set(roles.tolist())):
            movers = chains[roles == role].tolist()
            parents = [self._state(chain) for chain in movers]
            made = offspring(self.rng, self.mixtures[role], self.bases, parents, population, self.critic)
            thresholds = draw_thresholds(self.rng, made.log_ratios)
            for row, chain in enumerate(movers):
                trial = Step(made.weights[row].copy(), size, chain=chain)
                trial.threshold, trial.log_ratio = thresholds[row], made.log_ratios[row]
                trial.move, trial.jump = (role, made.arms[row]), made.jumps[row]
                if self.bootstrap is None or self._screen(self.bootstrap, trial):
                    trials.append(trial)
        return trials

    def _screen(self, critic: BootstrapCritic, trial: Step) -> bool:
        """Judge a candidate by the bootstrap, and return whether it is to be run."""
        chain, state = trial.chain, self._state(trial.chain)
        if critic.settings.decides:
            weight = getattr(self.curiosity, "reward_weight", None)
            extra = weight * self.curiosity.error(state.path) if self.curiosity and weight else 0.0
            gain = critic.gain(state.weights, state.path, trial.weights, extra) / self.temperatures[chain]
            # The winner is run, so that the draw is recorded with its own episodes.
            if gain <= (trial.threshold or 0):
                trial.uid, trial.weights = state.uid, state.weights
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

    def tell(self, trials: Sequence[Any], status: Status) -> None:
        self.limits = status.archive.limits
        if self.bootstrap and (self.adapting or self._bootstrap_decides):
            self.bootstrap.update(Transitions.join([trial.evidence.path for trial in trials]))
        novelties = self._novelties([trial.evidence for trial in trials])
        for trial in trials:
            self.busy[trial.chain] -= 1
            if trial.threshold is None:
                self._measured(trial, trial.evidence)
            elif self._bootstrap_decides:
                self._finish(trial, trial.evidence, novelties.get(trial.uid, np.nan))
            else:
                self._judge_candidate(trial, trial.evidence, trial.threshold, novelties)

    def _measured(self, trial: Step, evidence: Evidence) -> None:
        self.states[trial.chain] = evidence
        self.stale[trial.chain] = False

    def _judge_candidate(self, trial: Step, evidence: Evidence, threshold: float, novelties: dict[int, float]) -> None:
        gain = self._gain(trial, evidence, novelties)
        if self.adapting:
            role, arm = trial.move
            self.mixtures[role].charge(arm, trial.steps)
            self.mixtures[role].credit(arm, trial.jump * (gain > threshold))
        self._finish(trial, evidence if gain > threshold else None, novelties.get(evidence.uid, np.nan))

    def _gain(self, trial: Step, evidence: Evidence, novelties: dict[int, float]) -> float:
        """The candidate's log utility less the incumbent's, corrected for any screen."""
        chain, state = trial.chain, self._state(trial.chain)
        gain = self._log_utility(chain, evidence, novelties) - self._log_utility(chain, state, novelties)
        if self.bootstrap is not None:
            backward = self._screen_ratio(self.bootstrap, evidence, state.weights, -trial.log_ratio, chain)
            gain += delayed_correction(trial.screened, backward)
        return gain

    def _log_utility(self, chain: int, evidence: Evidence, novelties: dict[int, float]) -> float:
        temperature = self.temperatures[chain]
        bonus = self.curiosity.log_utility(np.asarray(novelties[evidence.uid]), temperature) if self.curiosity else 0
        return min(self.score(evidence, temperature), self._plateau(chain)) / temperature + float(bonus)

    def score(self, evidence: Evidence, temperature: float) -> float:
        """A policy's worth, in units of return."""
        utility = self.settings.utility
        worth = utility.score(evidence.net_returns(utility.cost_weight), temperature)
        return worth - self.limits.penalty_of(evidence.outcomes)

    def _novelties(self, others: Sequence[Evidence | None]) -> dict[int, float]:
        """The novelty, by uid, of these policies and of the incumbents."""
        paths = {item.uid: item.path for item in (*self.states, *others) if item is not None}
        if self.curiosity is None or not paths:
            return {}
        return dict(zip(paths, self.curiosity.novelty(list(paths.values())).tolist(), strict=True))

    def _finish(self, trial: Step, accepted: Evidence | None, novelty: float) -> None:
        chain = trial.chain
        moved = accepted is not None and accepted.uid != self._state(chain).uid
        self.states[chain] = accepted or self.states[chain]
        self.accepted[chain] += moved
        self.stale[chain] |= self.settings.utility.reestimate and not self._bootstrap_decides
        self.trace.record(chain, Draw(self._drawn(chain), int(self.accepted[chain]), novelty))
        self.acceptance_rate = _smooth(self.acceptance_rate, moved)
        self.novelty = _smooth(self.novelty, novelty)

    def _state(self, chain: int) -> Evidence:
        state = self.states[chain]
        assert state is not None
        return state

    def _drawn(self, chain: int) -> Evidence:
        """What the trace records of a chain's state."""
        return self._state(chain)

    def _roles(self, chains: np.ndarray) -> np.ndarray:
        """The mixture that each chain uses."""
        return np.zeros(len(chains), int)

    def _plateau(self, chain: int) -> float:
        """The score above which a chain's utility is flat."""
        return np.inf

    def state_dict(self) -> dict[str, Any]:
        draws = [(chain, *item) for chain, items in enumerate(self.trace.kept) for item in items]
        unique = dict.fromkeys([*filter(None, self.states), *(draw.evidence for _, _, draw in draws)])
        rows = {evidence: row for row, evidence in enumerate(unique)}
        return {
            "evidence": pack_evidence(list(unique)),
            "states": [-1 if evidence is None else rows[evidence] for evidence in self.states],
            "temperature": self.settings.fixed_temperature or 0.0,
            "stale": self.stale,
            "accepted": self.accepted,
            "tallies": [mixture.tally for mixture in self.mixtures],
            "iterations": self.trace.iterations,
            "draws": [(chain, iteration, rows[draw.evidence], *draw[1:]) for chain, iteration, draw in draws],
            "critic": {} if self.critic is None else self.critic.get_state(),
            "bootstrap": {} if self.bootstrap is None else self.bootstrap.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        evidence, n_chains = unpack_evidence(state["evidence"]), len(self.states)
        self.states = [None if row < 0 else evidence[row] for row in np.resize(state["states"], n_chains)]
        self.stale = np.resize(state["stale"], n_chains)
        if state["tallies"].shape == (len(self.mixtures), *self.mixtures[0].tally.shape):
            for mixture, tally in zip(self.mixtures, state["tallies"], strict=True):
                mixture.tally = tally
        if self.critic is not None and "critic" in state:
            self.critic.set_state(state["critic"])
        if self.bootstrap is not None and "bootstrap" in state:
            self.bootstrap.state = state["bootstrap"]
        # Draws from other chains, or at another temperature, are not draws from this sampler.
        if len(state["states"]) == n_chains and state["temperature"] == (self.settings.fixed_temperature or 0.0):
            self.accepted, self.trace.iterations = state["accepted"], state["iterations"].tolist()
            for chain, iteration, row, accepted, novelty in state["draws"]:
                self.trace.kept[int(chain)].append((int(iteration), Draw(evidence[int(row)], int(accepted), novelty)))


def _smooth(average: float, value: float) -> float:
    if np.isnan(value):
        return average
    return float(value) if np.isnan(average) else average + (value - average) / 100
