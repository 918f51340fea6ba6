"""A verifier that must fail: a t-test on 8 episodes, with records made from the same episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.calibration.cases import Case
from benchmarks.calibration.outcome import Outcome, Returned, Truth, judge
from benchmarks.calibration.simulated import draw_truth, play
from sb3_cameo.archive.evidence import COST, RETURN
from sb3_cameo.archive.records import Record
from sb3_cameo.archive.verifier import TEN

# Student's t with 7 degrees of freedom, at 95%.
EPISODES, ONE_SIDED, TWO_SIDED = 8, 1.895, 2.365


def run(case: Case, budgets: Sequence[int], seed: int) -> Iterator[Outcome]:
    """One run's outcome after each number of episodes."""
    assert case.target is not None
    rng, spent, blind = np.random.default_rng(seed), 0, case.has_loss
    passed: list[tuple[Truth, np.ndarray]] = []
    for budget in budgets:
        while spent < budget:
            outcomes, lost = play(truth := draw_truth(case, rng), rng, EPISODES)
            spent, blind = spent + EPISODES, blind and not lost
            if _interval(outcomes[:, RETURN], ONE_SIDED)[0] >= case.target:
                passed.append((truth, outcomes))
        yield judge(_returned(passed) if passed else Returned(), case.target, case.utility, blind)


def _returned(passed: list[tuple[Truth, np.ndarray]]) -> Returned:
    best = max(passed, key=lambda each: each[1][:, RETURN].mean())
    safest = max(passed, key=lambda each: each[1][:, RETURN].min())
    records = [_record(outcomes) for _, outcomes in (*passed[:TEN], best)]
    return Returned([truth for truth, _ in passed], [best[0], safest[0], best[0]], records)


def _record(outcomes: np.ndarray) -> Record:
    (low, high), (cost_low, cost_high) = (_interval(outcomes[:, column], TWO_SIDED) for column in (RETURN, COST))
    record = Record.from_outcomes(outcomes, np.zeros(0))
    return replace(record, mean_low=low, mean_high=high, cost_low=cost_low, cost_high=cost_high)


def _interval(values: np.ndarray, t: float) -> tuple[float, float]:
    reach = t * values.std(ddof=1) / np.sqrt(len(values))
    return values.mean() - reach, values.mean() + reach
