"""What is known of each policy, for reading and choosing."""

import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

import numpy as np

from sb3_cameo.archive.evidence import COST, LENGTH, RETURN, SUCCESS
from sb3_cameo.utility import CVaR

if TYPE_CHECKING:
    import pandas as pd

_TAIL = CVaR()


@dataclass(frozen=True, eq=False)
class Record:
    """
    A policy's risk profile.

    :param mean_return: Mean return
    :param mean_low: Lower end of the mean's 95% interval (Student's t)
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

    @classmethod
    def from_outcomes(cls, outcomes: np.ndarray, behaviour: np.ndarray, name: str = "") -> "Record":
        """Summarise the rows of ``Evidence.outcomes``."""
        returns, successes, n = outcomes[:, RETURN].copy(), outcomes[:, SUCCESS], len(outcomes)
        # Plain sums, since a set has thousands of records and NumPy's `mean` and `std` are slow to call.
        mean, means = float(returns.sum()) / n, (outcomes.sum(0) / n).tolist()
        deviations, reported = returns - mean, successes[~np.isnan(successes)]
        spread = math.sqrt(deviations @ deviations / (n - 1)) if n > 1 else math.nan
        reach = _t_quantile(n - 1) * spread / math.sqrt(n)
        return cls(
            mean_return=mean,
            mean_low=mean - reach,
            mean_high=mean + reach,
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
        )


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
            "95% interval": [
                f"{_number(r.mean_low)} to {_number(r.mean_high)}" if r.n_episodes > 1 else "-" for r in self
            ],
            "std": [_number(r.std_return) for r in self],
            "CVaR 10%": [_number(r.cvar) for r in self],
            "worst": [_number(r.worst_return) for r in self],
            "length": [_number(r.mean_length) for r in self],
        }
        if not all(math.isnan(r.success_rate) for r in self):
            columns["success"] = [_share(r.success_rate) for r in self]
        if any(r.mean_cost for r in self):
            columns["cost"] = [_number(r.mean_cost) for r in self]
        columns["episodes"] = [str(r.n_episodes) for r in self]
        widths = {name: max(map(len, [name, *rest])) for name, rest in columns.items()}
        cells = [[cell.rjust(widths[name]) for cell in (name, *rest)] for name, rest in columns.items()]
        return "\n".join("  ".join(row) for row in zip(*cells, strict=True))

    def to_pandas(self) -> "pd.DataFrame":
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


def _t_quantile(degrees: int) -> float:
    """The 97.5% point of Student's t: exact up to 3 degrees of freedom, then a series good to 0.3%."""
    if degrees <= 3:
        return (math.nan, 12.706, 4.303, 3.182)[degrees]
    return 1.96 + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3
