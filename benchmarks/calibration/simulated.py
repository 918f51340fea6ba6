"""Simulated nominees, driven through the real ``Archive`` and ``Plan`` with no env and no search."""

from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.calibration.cases import Case
from benchmarks.calibration.outcome import Outcome, Returned, Truth, judge
from sb3_cameo.archive.archive import Archive
from sb3_cameo.archive.behaviour import Behaviours
from sb3_cameo.archive.candidate import Candidate
from sb3_cameo.archive.estimates import RandomPlay
from sb3_cameo.archive.evidence import COST, RETURN, Evidence
from sb3_cameo.archive.verifier import TEN
from sb3_cameo.choosing import ranked
from sb3_cameo.search.tester import Look, Plan

# A turn is this share of the episodes so far, or at least that many.
TURN_SHARE, MIN_TURN = 0.06, 32
# The shares of a turn for new candidates, tests, pilots and audits.
FINDING, TESTS, PILOTS, AUDITS = 0.1, 0.7, 0.15, 0.05
# In so many dimensions all candidates differ, so the verifier alone decides.
DIMENSIONS = 8
TOLERANCE = 0.05
UNUSED: Any = None


def draw_truth(case: Case, rng: np.random.Generator) -> Truth:
    """A policy of the case. Whatever its return, 1% to 50% of its episodes cost 1."""
    return Truth(case.law(rng.random()), 0.01 * 50 ** rng.random())


def play(truth: Truth, rng: np.random.Generator, n: int) -> tuple[np.ndarray, bool]:
    """Rows of ``Evidence.outcomes``, and whether any had the loss."""
    returns, lost = truth.law.draw(rng, n)
    costs = rng.random(n) < truth.cost
    return np.column_stack([returns, costs, np.ones(n), np.full(n, np.nan), np.abs(returns)]), bool(lost.any())


class Simulation:
    """Stands in for ``Search``. Its candidates are independent draws from the case."""

    def __init__(self, case: Case, seed: int):
        self.case, self.rng = case, np.random.default_rng(seed)
        features: Any = SimpleNamespace(n_states=None)
        self.archive = Archive(case.target, TOLERANCE, case.utility, Behaviours(features, np.ravel), 10_000)
        self.archive.random = RandomPlay(mean=0, error=0.1, poor=0)
        self.truths: list[Truth] = []
        self.spent, self.blind = 0, case.has_loss

    def turn(self) -> None:
        """Run the looks that the plan calls for, find more candidates, and judge them all."""
        size, archive = max(TURN_SHARE * self.spent, MIN_TURN), self.archive
        if (now := archive.verdicts) is not None:
            plan, busy = Plan(now, TEN, 1), set[int]()
            changed = self._look(plan.urgent(set()), size, busy)
            changed |= self._look(plan.tests(), TESTS * size, busy, nominate=True)
            changed |= self._look(plan.pilots(self.rng, climbing=not len(now.good)), PILOTS * size, busy)
            changed |= self._look(plan.audits(self.rng, 1), AUDITS * size, busy)
            if changed:
                archive.forget_episodes()
        archive.offer([self._find() for _ in range(int(FINDING * size))])
        archive.settle(prune=True)

    def outcome(self) -> Outcome:
        """Score what ``sample_policies``, ``records`` and ``predict`` would give now."""
        now, returned = self.archive.verdicts, Returned()
        assert now is not None
        if len(now.members):
            settings = SimpleNamespace(target_return=self.case.target, behaviour=np.ravel)
            search: Any = SimpleNamespace(verdicts=now, archive=self.archive, settings=settings)
            members = ranked(search, None, "diverse", True)
            best, safest = (ranked(search, 1, name, True)[0] for name in ("best", "safest"))
            picks = [best.player.weights, safest.player.weights, now.candidates[now.best].evidence.weights]
            returned = Returned(
                [self.truths[each.player.weights[0]] for each in members],
                [self.truths[weights[0]] for weights in picks],
                [each.record() for each in (*members[:TEN], best)],
            )
        return judge(returned, now.level, self.case.utility, self.blind)

    def _play(self, truth: Truth, n: int) -> np.ndarray:
        outcomes, lost = play(truth, self.rng, n)
        self.archive.witness(outcomes[:, RETURN], outcomes[:, COST])
        self.spent, self.blind = self.spent + n, self.blind and not lost
        return outcomes

    def _find(self) -> Candidate:
        """A candidate whose only weight is the index of its truth."""
        index, behaviour = len(self.truths), self.rng.standard_normal(DIMENSIONS).astype(np.float32)
        self.truths.append(truth := draw_truth(self.case, self.rng))
        outcomes = self._play(truth, 1)
        evidence = Evidence(index + 1, np.array([index]), outcomes[:0], behaviour, UNUSED)
        return Candidate(evidence, UNUSED, self.case.utility, "simulated", outcomes[0, RETURN], 1)

    def _look(self, looks: Iterable[Look], budget: float, busy: set[int], nominate: bool = False) -> bool:
        """Returns whether the archive took the env to have changed."""
        now, changed, end = self.archive.verdicts, False, self.spent + budget
        assert now is not None
        for row, n in looks:
            if row not in busy:
                busy.add(row)
                evidence = now.candidates[row].evidence
                if nominate:
                    self.archive.nominate(evidence.uid)
                outcomes = self._play(self.truths[evidence.weights[0]], n)
                changed |= self.archive.add_episodes(evidence.uid, outcomes, np.tile(evidence.behaviour, (n, 1)))
                if self.spent >= end:
                    break
        return changed


def run(case: Case, budgets: Sequence[int], seed: int) -> Iterator[Outcome]:
    """One run's outcome after each number of episodes."""
    simulation = Simulation(case, seed)
    for budget in budgets:
        while simulation.spent < budget:
            simulation.turn()
        yield simulation.outcome()
