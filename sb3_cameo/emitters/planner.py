"""Policies that imitate plans, where the same observations keep coming back."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch as th

from sb3_cameo.archive.behaviour import moments_scale, squared_distances
from sb3_cameo.emitters.base import Emitter, Setup
from sb3_cameo.emitters.population import Population
from sb3_cameo.guidance.counts import Counts
from sb3_cameo.guidance.strong_plans import Plan, strong_plan
from sb3_cameo.rollouts import Episode
from sb3_cameo.search.status import Status
from sb3_cameo.search.trials import Trial


@dataclass(frozen=True)
class PlannerSettings:
    """
    :param max_states: The most observations in the table, and ``max_size`` the most numbers. It gives up beyond them.
    :param trial: After this many steps, it also gives up if over half of them showed a new observation
    :param n_plans: Plans are drawn this many at a time, and the one least like those that did well is run
    :param skew: The range of the power of a uniform number that makes a cost. A few large costs make long detours.
    :param interval: The env steps between runs, for each state of the plan. They grow with each run.
    :param n_episodes: Those of a run without noise, and with it, which tries the actions beside the plan. While the
        task is unsolved, it is the other way round.
    :param max_updates: The most that one imitation takes
    """

    max_states: int = 2**14
    max_size: int = 2**22
    trial: int = 4000
    n_plans: int = 24
    skew: tuple[float, float] = (2, 16)
    interval: int = 8
    n_episodes: tuple[int, int] = (8, 3)
    max_updates: int = 300
    learning_rate: float = 8e-3


class Planner(Emitter):
    """
    Numbers the observations, plans on everyone's transitions under random costs, and trains a network to follow.

    A policy that is sure of its actions tries no detour, so gradients cannot show it another route. A plan can.
    The table is not saved.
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
        self._uncounted: list[Episode] = []
        self._known: deque[np.ndarray] = deque(maxlen=4 * self.setup.settings.n_policies)
        self.n_seen = self.n_runs = self._due_at = self._counted_at = 0
        self.retired = False
        self.interrupt()

    def interrupt(self) -> None:
        self._forecasts: dict[Trial, np.ndarray] = {}

    def observe(self, trials: Sequence[Trial], status: Status) -> None:
        numbers = self._numbers
        for episode in () if self.retired else (episode for trial in trials for episode in trial.whole_episodes):
            rows = episode.observations.astype(np.float32, copy=False)
            states = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
            self.n_seen += len(states)
            if len(numbers) > min(self._capacity, max(self.n_seen, self.settings.trial) / 2):
                self.doubt()
                self.retired = True
                return
            self._starts[states[0]] += 1
            self._uncounted.append(episode._replace(observations=states))
        if self.n_seen - self._counted_at > max(len(self._counts) / 4, 1000):
            self._count()

    def _count(self) -> None:
        if episodes := self._uncounted:
            self._uncounted, self._counted_at = [], self.n_seen
            self._counts.add(episodes)

    @property
    def _inputs(self) -> np.ndarray:
        return np.frombuffer(b"".join(self._numbers), np.float32).reshape(-1, self.setup.actor.n_inputs)

    def ask(self, n_episodes: int, status: Status) -> Sequence[Trial]:
        if self.retired or self.n_seen < max(self._due_at, self.settings.trial):
            return []
        self._count()
        self._due_at = int(1.1 * self.n_seen)
        if not (plans := self._plans(status)):
            return []
        features = self.setup.features.observations(inputs := self._inputs)
        forecasts = np.array([_moments(features, plan.visits) for plan in plans])
        scale = moments_scale(known := np.array(self._known or [forecasts.mean(0)]))
        pick = int(squared_distances(forecasts / scale, known / scale).min(1).argmax())
        states = np.flatnonzero((plans[pick].visits > 0) & (plans[pick].actions >= 0))
        self.n_runs += 1
        self._due_at = self.n_seen + int(self.settings.interval * len(states) * (1 + self.n_runs / 16))
        actor, (weights,) = self._imitate(inputs, states, plans[pick].actions[states]).export()
        n_plain, n_noisy = self.settings.n_episodes[:: 1 if status.spreading_share else -1]
        self._forecasts[trial := Trial(weights, n_plain, actor)] = forecasts[pick]
        noise = np.ones(self._counts.n_actions, np.float32)
        return [trial, *(Trial(weights, actor=actor, noise=noise) for _ in range(n_noisy))]

    def _plans(self, status: Status) -> list[Plan]:
        """Plans under random costs of up to the return that can be spared, if they beat random play."""
        settings, archive, edges = self.settings, status.archive, self._counts.edges
        if status.now is None or not archive.experience.floor < archive.experience.ceiling:
            return []
        shape, floor = (len(self._numbers), self._counts.n_actions), archive.experience.floor
        starts = self._starts[: shape[0]] / self._starts.sum()
        spare = status.spare or archive.tolerance * (archive.experience.ceiling - floor)
        # An action that has seldom been tried may have outcomes that are still unknown.
        doubts = 1 / 4 / np.bincount(edges.pairs, edges.counts, shape[0] * shape[1]).reshape(shape).clip(1)
        plans: list[Plan] = []
        for skew in self.rng.uniform(*settings.skew, settings.n_plans if status.spreading_share else 1):
            costs = spare * (self.rng.random(shape) ** skew + doubts)
            plans.append(strong_plan(edges, starts, costs, min(floor, 0), spare / 16))
            if plans[0].worth <= archive.random.mean:
                return []
        best = max(plan.worth for plan in plans)
        return [plan for plan in plans if plan.worth >= best - spare / 4]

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


def _moments(features: np.ndarray, visits: np.ndarray) -> np.ndarray:
    means = (shares := visits / visits.sum()) @ features
    return np.concatenate([means, np.sqrt(shares @ np.square(features - means))])
