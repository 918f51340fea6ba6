"""Averages over runs: whether they keep the promise, and how they print."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.calibration.outcome import BIASES, COVERAGES, SHARES, Outcome

MAX_FALSE, MIN_COVERAGE = 0.05, 0.93
# A row fails if it is beyond a limit by this many standard errors.
ERRORS = 2
# With fewer runs, the one miss that the limits allow for would fail a row.
MIN_RUNS = 3


class Average(NamedTuple):
    """A mean over ``n`` runs, with its standard error."""

    mean: float
    error: float
    n: int

    def reach(self, limit: float) -> float:
        """The Monte Carlo error of a share. No share whose mean is the limit varies more than a coin of that bias."""
        if self.n < MIN_RUNS:
            return math.inf
        return ERRORS * min(self.error, math.sqrt(limit * (1 - limit) / self.n))


def average(outcomes: Sequence[Outcome], figure: str) -> Average | None:
    """Over the runs that have this figure, if any do."""
    if not (n := len(values := np.array([outcome[figure] for outcome in outcomes if figure in outcome]))):
        return None
    return Average(float(values.mean()), float(values.std(ddof=1)) / math.sqrt(n) if n > 1 else math.inf, n)


def failures(outcomes: Sequence[Outcome]) -> list[str]:
    """The figures that break their limit by more than their Monte Carlo error."""
    failed = []
    for figure in (*SHARES, *COVERAGES):
        limit, sign = (MAX_FALSE, 1) if figure in SHARES else (MIN_COVERAGE, -1)
        if (found := average(outcomes, figure)) and sign * (found.mean - limit) > found.reach(limit):
            failed.append(figure)
    return failed


def sighted(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The runs of which the rule's assumption holds, as far as the case has a largest loss: they have seen it."""
    return [outcome for outcome in outcomes if not outcome["blind"]]


def cells(outcomes: Sequence[Outcome]) -> dict[str, str]:
    """The columns of one row."""

    def show(figure: str, form: str, scale: float = 1, error: bool = False) -> str:
        if (found := average(outcomes, figure)) is None:
            return "-"
        text = format(scale * found.mean, form)
        return f"{text} ± {scale * found.error:{form.lstrip('+')}}" if error and 0 < found.error < math.inf else text

    return {
        "Runs with a policy": f"{sum(outcome['size'] > 0 for outcome in outcomes)} of {len(outcomes)}",
        "True policies": show("true", ".1f"),
        **{f"False: {figure}": show(figure, ".1f", 100, error=True).replace("0.0 ± 0.0", "0.0") for figure in SHARES},
        "Return covered": " / ".join(show(figure, ".0f", 100) for figure in COVERAGES[:2]),
        "Cost covered": " / ".join(show(figure, ".0f", 100) for figure in COVERAGES[2:]),
        "Bias": " / ".join(show(figure, "+.1f") for figure in BIASES),
    }


def markdown(rows: Sequence[dict[str, str]]) -> str:
    """A table of rows that have the same columns."""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
