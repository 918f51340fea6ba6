"""The paper's chains: over stochastic policies, whose stored episodes are scored again as curiosity learns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.emitters.base import Setup
from sb3_cameo.emitters.chains import Chains, Step
from sb3_cameo.rollouts import Transitions
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial


@dataclass(frozen=True, eq=False)
class Stored(Evidence):
    """Evidence whose path holds every episode's, one after another from these ``starts``."""

    starts: np.ndarray


@dataclass(eq=False, kw_only=True)
class GreedyRun(Trial):
    """One episode without noise, of the policy with which an iteration ends. The rest are that iteration's results."""

    step: Step
    accepted: Evidence | None
    novelty: float


class SoftmaxChains(Chains):
    """
    Each action is drawn from a softmax of the outputs, or for a Box from a Gaussian around them.

    An episode's curiosity is the error summed along its path. The incumbent's bonus fades as that is learned, so the
    chain moves on. Users get greedy policies, so each draw is recorded with an episode that has no noise.
    """

    #: The softmax's temperature, and the Gaussian's standard deviation. A prior draw is then neither flat nor sure.
    noise = 1 / 6

    def __init__(self, setup: Setup):
        super().__init__(setup)
        if self.bootstrap is not None:
            self.bootstrap.softness = self.noise
        self._greedy: dict[int, Evidence] = {}
        self._due: list[GreedyRun] = []

    def interrupt(self) -> None:
        super().interrupt()
        self._due = []

    def doubt(self) -> None:
        super().doubt()
        self._greedy = {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.doubt()

    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        steps = super().ask(n_episodes, status)
        for step in steps:
            step.noise = np.full(self.basis.actor.layers[-1].shape[1], self.noise, np.float32)
        due, self._due = self._due, []
        return [*due, *steps]

    def tell(self, trials: Sequence[Any], status: Status) -> None:
        for run in trials:
            if isinstance(run, GreedyRun):
                assert run.evidence is not None
                self._greedy[run.step.chain] = run.evidence
                self.busy[run.step.chain] -= 1
                super()._finish(run.step, run.accepted, run.novelty)
        steps = [trial for trial in trials if isinstance(trial, Step)]
        for step in steps:
            paths = [episode.path for episode in step.episodes]
            starts = np.cumsum([0, *(len(path.rewards) for path in paths[:-1])])
            found, path = step.evidence, Transitions.join(paths)
            assert found is not None
            step.evidence = Stored(found.uid, found.weights, found.outcomes, found.behaviour, path, starts)
        if steps:
            super().tell(steps, status)

    def _log_utility(self, chain: int, evidence: Evidence, novelties: dict[int, float]) -> float:
        assert isinstance(evidence, Stored)
        utility, temperature = self.settings.utility, self.temperatures[chain]
        returns = evidence.net_returns(utility.cost_weight)
        if self.curiosity is not None:
            errors = np.add.reduceat(self.curiosity.error(evidence.path), evidence.starts)
            returns = returns + temperature * self.curiosity.log_utility(errors, temperature)
        return (utility.score(returns, temperature) - self.limits.penalty_of(evidence.outcomes)) / temperature

    def _finish(self, trial: Step, accepted: Evidence | None, novelty: float) -> None:
        state, greedy = accepted or self._state(trial.chain), self._greedy.get(trial.chain)
        if greedy is not None and greedy.uid == state.uid:
            return super()._finish(trial, accepted, novelty)
        self._due.append(GreedyRun(state.weights, uid=state.uid, step=trial, accepted=accepted, novelty=novelty))
        self.busy[trial.chain] += 1

    def _drawn(self, chain: int) -> Evidence:
        return self._greedy[chain]
