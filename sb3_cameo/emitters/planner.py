"""Policies that imitate plans, where the same observations keep coming back."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th

from sb3_cameo.archive.behaviour import moments_scale, squared_distances
from sb3_cameo.emitters.base import Emitter, Setup
from sb3_cameo.emitters.population import Population
from sb3_cameo.guidance.counts import Counts
from sb3_cameo.guidance.strong_plans import Table, expected_visits, strong_plan
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial


@dataclass(frozen=True)
class PlannerSettings:
    """
    :param max_states: The most observations in the table, and ``max_size`` the most numbers. It gives up beyond them.
    :param trial: After this many steps, it also gives up if over half of them showed a new observation
    :param covered: The least share of starts that a plan must serve
    :param n_plans: Plans are drawn this many at a time, and the one least like those that did well is run
    :param skew: The range of the power of a uniform number that makes a cost. A few large costs make long detours.
    :param interval: The env steps between runs, for each state of the plan. They grow with each run.
    :param n_episodes: Those of a run. Plans that differ may agree from some starts.
    :param max_updates: The most that one imitation takes
    """

    max_states: int = 2**14
    max_size: int = 2**22
    trial: int = 4000
    covered: float = 0.95
    n_plans: int = 24
    skew: tuple[float, float] = (2, 16)
    interval: int = 8
    n_episodes: int = 8
    max_updates: int = 300
    learning_rate: float = 5e-3


class Planner(Emitter):
    """
    Numbers the observations, plans on everyone's transitions under random costs, and trains a network to follow.

    A policy that is sure of its actions tries no detour, so gradients cannot show it another route. A plan can.
    """

    name = "planner"
    settings = PlannerSettings()

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self._capacity = min(self.settings.max_states, self.settings.max_size // setup.actor.n_inputs)
        self._student: Population | None = None
        self.doubt()

    @classmethod
    def applies(cls, setup: Setup) -> bool:
        settings, actor = setup.settings, setup.actor
        # With Discrete observations the chains' own critic plans. The table holds no costs.
        plain = not (actor.indexed or settings.limits or settings.utility.cost_weight)
        return plain and setup.features.n_actions is not None and Population.suits(actor)

    def doubt(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self._counts, self._starts = Counts(self._capacity, self.setup.features), np.zeros(self._capacity)
        self._uncounted: list[Any] = []
        self._known: deque[np.ndarray] = deque(maxlen=4 * self.setup.settings.n_policies)
        self.n_seen = self.n_runs = self._due_at = 0
        self.given_up = False
        self.interrupt()

    def interrupt(self) -> None:
        self._forecasts: dict[Trial, np.ndarray] = {}

    def observe(self, trials: Sequence[Trial], status: Status) -> None:
        numbers = self._numbers
        for episode in () if self.given_up else (episode for trial in trials for episode in trial.whole_episodes):
            rows = episode.observations.astype(np.float32, copy=False)
            states = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
            self.n_seen += len(states)
            if len(numbers) > min(self._capacity, max(self.n_seen, self.settings.trial) / 2):
                self.doubt()
                self.given_up = True
                return
            self._starts[states[0]] += 1
            self._uncounted.append(episode._replace(observations=states))
        if len(self._uncounted) > 256:
            self._count()

    def _count(self) -> None:
        if episodes := self._uncounted:
            self._uncounted = []
            self._counts.add(episodes)

    @property
    def _inputs(self) -> np.ndarray:
        return np.frombuffer(b"".join(self._numbers), np.float32).reshape(-1, self.setup.actor.n_inputs)

    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        if self.given_up or self.n_seen < max(self._due_at, self.settings.trial) or not status.spreading_share:
            return []
        self._count()
        n, inputs, edges = len(self._numbers), self._inputs, self._counts.edges
        table = Table(edges._replace(following=edges.following.clip(max=n)), n, self._counts.n_actions)
        self.n_runs += 1
        self._due_at = int(1.1 * self.n_seen)
        if not (plans := self._plans(table, status.spare)):
            return []
        features = self.setup.features.observations(inputs)
        forecasts = np.array([_moments(features, visits) for _, visits in plans])
        known = np.array(self._known or [forecasts.mean(0)])
        scale = moments_scale(known)
        pick = int(squared_distances(forecasts / scale, known / scale).min(1).argmax())
        plan, visits = plans[pick]
        states = np.flatnonzero((visits > 0) & (plan >= 0))
        self._due_at = self.n_seen + int(self.settings.interval * len(states) * (1 + self.n_runs / 16))
        actor, weights = self._imitate(inputs, states, plan[states]).export()
        self._forecasts[trial := Trial(weights[0], self.settings.n_episodes, actor)] = forecasts[pick]
        return [trial]

    def _plans(self, table: Table, spare: float) -> list[tuple[np.ndarray, np.ndarray]]:
        """Plans under random costs of up to the return that can be spared, each with its visits."""
        settings, size, plans = self.settings, table.n_states * table.n_actions, []
        starts = self._starts[: table.n_states] / self._starts.sum()
        # An action that has seldom been tried may have outcomes that are still unknown.
        doubts = 1 / 4 / np.bincount(table.edges.pairs, table.edges.counts, size).clip(1)
        for skew in self.rng.uniform(*settings.skew, settings.n_plans):
            plan = strong_plan(table, spare * (self.rng.random(size) ** skew + doubts))
            if starts[plan >= 0].sum() < settings.covered:
                break
            plans.append((plan, expected_visits(table, plan, starts)))
        return plans

    def _imitate(self, inputs: np.ndarray, states: np.ndarray, actions: np.ndarray) -> Population:
        """Train the student until it takes these actions in these states, with a margin."""
        if (student := self._student) is None:
            student = self._student = Population(self.setup.wide_actor(), 1, int(self.rng.integers(2**31)))
            student.standardise_by(inputs.mean(0), np.where(np.ptp(inputs, axis=0), inputs.std(0), 1))
        seen, wanted = student.prepare(inputs[states]), th.as_tensor(actions, device=student.mean.device)
        owners = th.ones(len(seen), 1, device=wanted.device)
        optimizer = th.optim.Adam(student.parameters(), self.settings.learning_rate, fused=True)
        with th.enable_grad():
            for _ in range(self.settings.max_updates):
                outputs = student.act(student.features(seen), owners)
                losses = th.nn.functional.cross_entropy(outputs, wanted, reduction="none")
                if losses.max() < 0.5:
                    break
                optimizer.zero_grad()
                losses.mean().backward()
                optimizer.step()
        return student

    def tell(self, trials: Sequence[Trial], status: Status) -> None:
        for trial in trials:
            if (forecast := self._forecasts.pop(trial, None)) is not None and status.now is not None:
                self._known += [forecast] * (min(each.total_reward for each in trial.episodes) >= status.now.level)

    def state_dict(self) -> dict[str, Any]:
        self._count()
        own = {name: getattr(self, name) for name in ("n_seen", "n_runs", "given_up")}
        return own | self._counts.get_state() | {"inputs": self._inputs, "starts": self._starts[: len(self._numbers)]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name].item() for name in ("n_seen", "n_runs", "given_up")})
        self._numbers = {row.tobytes(): number for number, row in enumerate(state["inputs"])}
        self._starts[: len(self._numbers)] = state["starts"]
        self._counts.set_state(state)


def _moments(features: np.ndarray, visits: np.ndarray) -> np.ndarray:
    means = (shares := visits / visits.sum()) @ features
    return np.concatenate([means, np.sqrt(shares @ np.square(features - means))])
