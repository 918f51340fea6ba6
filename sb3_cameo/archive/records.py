"""What is known of each policy, for reading and choosing."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING

import numpy as np

from sb3_cameo.archive.evidence import COST, LENGTH, RETURN, SUCCESS
from sb3_cameo.archive.intervals import interval
from sb3_cameo.utility import CVaR

if TYPE_CHECKING:
    import pandas as pd

_TAIL = CVaR()
# The table leaves out a CVaR of fewer episodes than this, and any other figure of spread of fewer than that.
MIN_FOR_TAIL, MIN_FOR_SPREAD = 30, 8


@dataclass(frozen=True, eq=False)
class Record:
    """
    A policy's risk profile.

    :param mean_return: Mean return
    :param mean_low: Lower end of the mean's 95% interval
    :param mean_high: Its upper end
    :param std_return: Standard deviation of the returns
    :param cvar: Mean of the worst 10% of the returns
    :param worst_return: Lowest return seen
    :param mean_length: Mean episode length
    :param success_rate: Share of episodes that ended with a true ``info["is_success"]``; NaN if the env gives none
    :param mean_cost: Mean of the episodes' summed ``cost``
    :param n_episodes: Episodes behind these figures
    :param behaviour: The mean behaviour descriptor
    :param returns: Each episode's return
    :param name: The policy's key, where a dict of policies was profiled
    :param cost_low: Lower end of the mean cost's 95% interval
    :param cost_high: Its upper end
    :param verified: Whether the policy has passed CAMEO's test; None where ``profile`` made the record
    """

    mean_return: float
    mean_low: float
    mean_high: float
    std_return: float
    cvar: float
    worst_return: float
    mean_length: float
    success_rate: float
    mean_cost: float
    n_episodes: int
    behaviour: np.ndarray = field(repr=False)
    returns: np.ndarray = field(repr=False)
    name: str = ""
    cost_low: float = math.nan
    cost_high: float = math.nan
    verified: bool | None = None

    @classmethod
    def from_outcomes(
        cls,
        outcomes: np.ndarray,
        behaviour: np.ndarray,
        name: str = "",
        ranges: np.ndarray | None = None,
        verified: bool | None = None,
    ) -> Record:
        """
        Summarise the rows of ``Evidence.outcomes``.

        :param ranges: The lowest and the highest return that the intervals allow for, and the same of the cost. By
            default, those of these episodes.
        """
        if not len(outcomes):
            return cls(*[math.nan] * 9, 0, behaviour.copy(), np.zeros(0), name, verified=verified)  # type: ignore[arg-type, call-arg, misc]
        returns, successes, n = outcomes[:, RETURN].copy(), outcomes[:, SUCCESS], len(outcomes)
        # Plain sums, since a set has thousands of records and NumPy's `mean` and `std` are slow to call.
        mean, means = float(returns.sum()) / n, (outcomes.sum(0) / n).tolist()
        deviations, reported = returns - mean, successes[~np.isnan(successes)]
        spread = math.sqrt(deviations @ deviations / (n - 1)) if n > 1 else math.nan
        (low, high), (cost_low, cost_high) = (
            interval(values, *(values[[0, 0]] if ranges is None else ranges[column])) if n > 1 else (math.nan, math.nan)
            for column, values in ((RETURN, returns), (COST, outcomes[:, COST]))
        )
        return cls(
            mean_return=mean,
            mean_low=low,
            mean_high=high,
            std_return=spread,
            cvar=_TAIL.score(returns),
            worst_return=float(returns.min()),
            mean_length=means[LENGTH],
            success_rate=float(reported.sum()) / n if len(reported) else math.nan,
            mean_cost=means[COST],
            n_episodes=n,
            behaviour=behaviour.copy(),
            returns=returns,
            name=name,
            cost_low=cost_low,
            cost_high=cost_high,
            verified=verified,
        )

    def without_cost(self) -> Record:
        """The same record, for a cost that was never reported."""
        return replace(self, mean_cost=math.nan, cost_low=math.nan, cost_high=math.nan)


class Records(list[Record]):
    """A list of records that prints as a table."""

    def __getitem__(self, index):  # type: ignore[no-untyped-def]
        item = super().__getitem__(index)
        return Records(item) if isinstance(index, slice) else item

    def __add__(self, other):  # type: ignore[no-untyped-def]
        return Records([*self, *other])

    def labels(self) -> list[str]:
        """Each record's name, or else its position."""
        return [record.name or str(index) for index, record in enumerate(self)]

    def __repr__(self) -> str:
        columns = {
            "policy": self.labels(),
            "mean": [_number(r.mean_return) for r in self],
            "95% interval": [_range(r.mean_low, r.mean_high) for r in self],
            "std": [_figure(r, r.std_return, MIN_FOR_SPREAD) for r in self],
            "CVaR 10%": [_figure(r, r.cvar, MIN_FOR_TAIL) for r in self],
            "worst": [_figure(r, r.worst_return, MIN_FOR_SPREAD) for r in self],
            "length": [_number(r.mean_length) for r in self],
        }
        if not all(math.isnan(r.success_rate) for r in self):
            columns["success"] = [_share(r.success_rate) for r in self]
        if any(r.mean_cost for r in self if r.n_episodes):
            columns["cost"] = [_number(r.mean_cost) for r in self]
            columns["cost interval"] = [_range(r.cost_low, r.cost_high) for r in self]
        columns["episodes"] = [str(r.n_episodes) for r in self]
        if any(r.verified is False for r in self):
            columns["verified"] = [{True: "yes", False: "no", None: "-"}[r.verified] for r in self]
        widths = {name: max(map(len, [name, *rest])) for name, rest in columns.items()}
        cells = [[cell.rjust(widths[name]) for cell in (name, *rest)] for name, rest in columns.items()]
        return "\n".join("  ".join(row) for row in zip(*cells, strict=True))

    def to_pandas(self) -> pd.DataFrame:
        """One row for each policy and one column for each field of ``Record``. Needs the ``pandas`` extra."""
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError("to_pandas() needs pandas: pip install 'sb3_cameo[pandas]'") from error

        return pd.DataFrame({item.name: [getattr(record, item.name) for record in self] for item in fields(Record)})


def _share(value: float) -> str:
    """A percentage that never rounds a rare failure or success away."""
    if math.isnan(value):
        return "-"
    return ">99%" if 0.99 < value < 1 else "<1%" if 0 < value < 0.01 else f"{value:.0%}"


def _number(value: float) -> str:
    if math.isnan(value):
        return "-"
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"


def _range(low: float, high: float) -> str:
    return "-" if math.isnan(low) else f"{_number(low)} to {_number(high)}"


def _figure(record: Record, value: float, least: int) -> str:
    return _number(value) if record.n_episodes >= least else "-"
