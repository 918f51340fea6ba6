"""What one run returned, set against the truth."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.calibration.laws import Law
from sb3_cameo.archive.records import Record
from sb3_cameo.archive.verifier import TEN
from sb3_cameo.utility import MeanReturn

#: Figures by name. One that the run does not have is left out.
Outcome = dict[str, float]
SHARES = ("set", "ten", "best", "safest", "predict")
COVERAGES = ("return of ten", "return of best", "cost of ten", "cost of best")
BIASES = ("bias of ten", "bias of best")
# VecEnvs round rewards to float32.
ROUNDING = 1e-5


class Truth(NamedTuple):
    """A policy's distribution of returns, and its mean cost."""

    law: Law
    cost: float


class Returned(NamedTuple):
    """
    The truth of a run's policies, and what their records claim.

    :param members: The set in its default order
    :param picks: Those of ``"best"``, ``"safest"`` and ``predict``
    :param records: Those of the first ten, and last that of the best
    """

    members: Sequence[Truth] = ()
    picks: Sequence[Truth] = ()
    records: Sequence[Record] = ()


def judge(returned: Returned, level: float, utility: MeanReturn, blind: bool) -> Outcome:
    """
    Score a run. One that returns nothing has no false policy.

    :param blind: Whether the env has a loss that no episode of the run had
    """
    members, picks, records = returned
    if not members:
        return {"size": 0, "true": 0, "blind": blind} | dict.fromkeys(SHARES, 0)
    false = np.array([truth.law.worth(utility) < level - ROUNDING for truth in (*members, *picks)])
    false, picked = false[: len(members)], false[len(members) :]
    outcome = {"size": len(members), "true": (~false).sum(), "blind": blind}
    outcome |= zip(SHARES, (false.mean(), false[:TEN].mean(), *picked), strict=True)
    checks = np.array([_check(*pair) for pair in zip([*members[:TEN], picks[0]], records, strict=True)])
    for name, column in zip(("return", "cost", "bias"), checks.T, strict=True):
        for group, values in (("ten", column[:-1]), ("best", column[-1:])):
            if len(values := values[~np.isnan(values)]):
                outcome[f"{name} of {group}"] = values.mean()
    return {name: float(value) for name, value in outcome.items()}


def _check(truth: Truth, record: Record) -> tuple[float, float, float]:
    """Whether the two intervals hold the truth, and the error of the mean in true standard errors."""
    law = truth.law
    return (
        record.mean_low - ROUNDING <= law.mean <= record.mean_high + ROUNDING,
        math.nan if math.isnan(truth.cost) else record.cost_low <= truth.cost <= record.cost_high,
        (record.mean_return - law.mean) * math.sqrt(record.n_episodes) / law.std if law.std else math.nan,
    )
