"""Metropolis chains in the few directions along which good policies differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.archive.spans import span_around
from sb3_cameo.archive.verdicts import Verdicts
from sb3_cameo.emitters.base import Emitter, Setup
from sb3_cameo.mcmc.acceptance import draw_thresholds
from sb3_cameo.policies.actor import Actor
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial


@dataclass(frozen=True)
class SubspaceSettings:
    """
    :param rank: The most directions. Nine span the gradient emitter's ten policies.
    :param life: A chain's iterations, after which it starts again in the subspace as it then is
    :param acceptance: The share of candidates that the step size is steered to have accepted
    :param coldness: The loss that costs one nat, as a share of the gap between the best and random policies
    """

    rank: int = 9
    life: int = 12
    acceptance: float = 0.4
    coldness: float = 0.01


@dataclass(eq=False)
class Walk:
    """A chain: its incumbent, the directions in which it moves, and the iterations that it has left."""

    actor: Actor
    state: Evidence
    directions: np.ndarray
    life: int


class SubspaceChains(Emitter):
    """
    Each chain starts at a good policy, and walks in the span of the steps to its nearest good neighbours.

    A random walk over all the weights of a large network only does harm. In that span it mostly stays good, so its
    utility is flat once the return is enough, and curiosity leads it away from what has been seen.
    """

    name = "subspace"
    weight = 0.3
    settings = SubspaceSettings()

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.step = 0.5
        self.interrupt()

    def interrupt(self) -> None:
        self._idle: list[Walk] = []
        self._walks: dict[Trial, Walk] = {}

    doubt = interrupt

    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        if (now := status.now) is None or not status.spreading_share or len(now.good) < 2:
            return []
        trials = []
        for _ in range(n_episodes):
            if (walk := self._idle.pop() if self._idle else self._start(now)) is not None:
                n = len(walk.directions)
                jump = self.step * self.rng.standard_normal(n) / np.sqrt(n) @ walk.directions
                trials.append(trial := Trial((walk.state.weights + jump).astype(np.float32), actor=walk.actor))
                self._walks[trial] = walk
        return trials

    def _start(self, now: Verdicts) -> Walk | None:
        row = int(self.rng.choice(now.good))
        directions = span_around(now.policies, now.positions.points, row, now.good, self.settings.rank)
        start = now.candidates[row]
        return Walk(start.actor, start.evidence, directions, self.settings.life) if len(directions) else None

    def tell(self, trials: Sequence[Trial], status: Status) -> None:
        thresholds = draw_thresholds(self.rng, np.zeros(len(trials)))
        for trial, threshold in zip(trials, thresholds, strict=True):
            walk = self._walks.pop(trial)
            assert trial.evidence is not None
            old, new = self._log_utilities([walk.state, trial.evidence], status)
            if accepted := new - old > threshold:
                walk.state = trial.evidence
            self.step = min(self.step * np.exp((accepted - self.settings.acceptance) / 16), 2.0)
            walk.life -= 1
            self._idle += [walk] * (walk.life > 0)

    def _log_utilities(self, states: list[Evidence], status: Status) -> np.ndarray:
        utility, curiosity = self.setup.settings.utility, self.setup.curiosity
        temperature = self.settings.coldness * status.archive.gap or 1.0
        means = [state.values(utility).mean() - status.archive.limits.penalty_of(state.outcomes) for state in states]
        worth = np.minimum(means, status.enough) / temperature
        if curiosity is None:
            return worth
        return worth + curiosity.log_utility(curiosity.novelty([state.path for state in states]), temperature)

    def state_dict(self) -> dict[str, float]:
        return {"step": self.step}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self.step = float(state["step"])
