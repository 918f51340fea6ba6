"""What is known of each policy, for reading and choosing."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING

import numpy as np

from sb3_cameo.archive.evidence import COST, GROSS, LENGTH, RETURN, SUCCESS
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
    :param id: A short hash of the policy's weights, the same after any learning or saving
    :param way: The name of its group among the verified policies
    :param description: What sets it apart from the others, if anything clearly does
    :param measures: The mean of each of the user's measures, by its key
    :param measure_intervals: The 95% interval of each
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
    id: str = ""
    way: str = ""
    description: str = ""
    measures: dict[str, float] = field(default_factory=dict)
    measure_intervals: dict[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def from_outcomes(
        cls,
        outcomes: np.ndarray,
        behaviour: np.ndarray,
        name: str = "",
        ranges: np.ndarray | None = None,
        verified: bool | None = None,
        measured: Sequence[str] = (),
    ) -> Record:
        """
        Summarise the rows of ``Evidence.outcomes``.

        :param ranges: The lowest and the highest return that the intervals allow for, and the same of the cost and
            of each measure. By default, those of these episodes.
        :param measured: The keys of the measures
        """
        if not len(outcomes):
            blank = cls(*[math.nan] * 9, 0, behaviour.copy(), np.zeros(0), name, verified=verified)  # type: ignore[arg-type, call-arg, misc]
            return replace(blank, measures=dict.fromkeys(measured, math.nan)).without(measured)
        returns, successes, n = outcomes[:, RETURN].copy(), outcomes[:, SUCCESS], len(outcomes)
        # Plain sums, since a set has thousands of records and NumPy's `mean` and `std` are slow to call.
        mean, means = float(returns.sum()) / n, (outcomes.sum(0) / n).tolist()
        deviations, reported = returns - mean, successes[~np.isnan(successes)]
        spread = math.sqrt(deviations @ deviations / (n - 1)) if n > 1 else math.nan
        columns = bounded_columns(len(measured))
        (low, high), (cost_low, cost_high), *others = (
            _interval(outcomes[:, column], None if ranges is None else ranges[row])
            for row, column in enumerate(columns)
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
            measures={key: _known_mean(outcomes[:, column]) for key, column in zip(measured, columns[2:], strict=True)},
            measure_intervals=dict(zip(measured, others, strict=True)),
        )

    def without_cost(self) -> Record:
        """The same record, for a cost that was never reported."""
        return replace(self, mean_cost=math.nan, cost_low=math.nan, cost_high=math.nan)

    def without(self, missing: Collection[str | None]) -> Record:
        """The same record, for measures that were never reported. None stands for the cost."""
        keys = [key for key in self.measures if key in missing]
        return replace(
            self.without_cost() if None in missing else self,
            measures=self.measures | dict.fromkeys(keys, math.nan),
            measure_intervals=self.measure_intervals | dict.fromkeys(keys, (math.nan, math.nan)),
        )


def bounded_columns(n_measures: int) -> list[int]:
    """The columns of ``Evidence.outcomes`` that have an interval, in the order of their ranges."""
    return [RETURN, COST, *range(GROSS + 1, GROSS + 1 + n_measures)]


def _known_mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.sum()) / len(known) if len(known) else math.nan


def _interval(values: np.ndarray, bounds: np.ndarray | None) -> tuple[float, float]:
    if len(values := values[~np.isnan(values)]) < 2:
        return math.nan, math.nan
    return interval(values, *(bounds if bounds is not None and np.isfinite(bounds).all() else values[[0, 0]]))


class Records(list[Record]):
    """A list of records that prints as a table. An id or a name works as an index."""

    def __getitem__(self, index):  # type: ignore[no-untyped-def]
        if isinstance(index, str):
            if (found := next((r for r in self if index and index in (r.id, r.name)), None)) is None:
                raise KeyError(f"None of these {len(self)} records has the id or name {index!r}.")
            return found
        item = super().__getitem__(index)
        return Records(item) if isinstance(index, slice) else item

    def __add__(self, other):  # type: ignore[no-untyped-def]
        return Records([*self, *other])

    def labels(self) -> list[str]:
        """Each record's name, or else its id, or else its position."""
        return [record.name or record.id or str(index) for index, record in enumerate(self)]

    def columns(self) -> list[tuple[str, list[str]]]:
        """The table's headings, each with its cells. It leaves out what is known of no policy."""
        columns = [("policy", self.labels())]
        if any(r.way for r in self):
            columns.append(("way", [r.way or "-" for r in self]))
        columns += [
            ("mean", [number(r.mean_return) for r in self]),
            ("95% interval", [span(r.mean_low, r.mean_high) for r in self]),
            ("std", [_figure(r, r.std_return, MIN_FOR_SPREAD) for r in self]),
            ("CVaR 10%", [_figure(r, r.cvar, MIN_FOR_TAIL) for r in self]),
            ("worst", [_figure(r, r.worst_return, MIN_FOR_SPREAD) for r in self]),
            ("length", [number(r.mean_length) for r in self]),
        ]
        if not all(math.isnan(r.success_rate) for r in self):
            columns.append(("success", [share(r.success_rate) for r in self]))
        if any(r.mean_cost for r in self if r.n_episodes):
            columns.append(("cost", [number(r.mean_cost) for r in self]))
            columns.append(("cost interval", [span(r.cost_low, r.cost_high) for r in self]))
        for key in dict.fromkeys(key for r in self for key in r.measures):
            columns.append((key, [number(r.measures.get(key, math.nan)) for r in self]))
            columns.append((f"{key} interval", [span(*r.measure_intervals.get(key, [math.nan] * 2)) for r in self]))
        columns.append(("episodes", [str(r.n_episodes) for r in self]))
        if any(r.verified is False for r in self):
            columns.append(("verified", [{True: "yes", False: "no", None: "-"}[r.verified] for r in self]))
        return columns

    def __repr__(self) -> str:
        columns = [([name, *rest], max(map(len, [name, *rest]))) for name, rest in self.columns()]
        cells = [[cell.rjust(width) for cell in column] for column, width in columns]
        if any(r.description for r in self):
            cells.append(["against the mean of the others", *(r.description or "-" for r in self)])
        return "\n".join("  ".join(row) for row in zip(*cells, strict=True))

    def to_pandas(self) -> pd.DataFrame:
        """One row for each policy and one column for each field of ``Record``. Needs the ``pandas`` extra."""
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError("to_pandas() needs pandas: pip install 'sb3_cameo[pandas]'") from error

        return pd.DataFrame({item.name: [getattr(record, item.name) for record in self] for item in fields(Record)})


def share(value: float) -> str:
    """A percentage that never rounds a rare failure or success away."""
    if math.isnan(value):
        return "-"
    return ">99%" if 0.99 < value < 1 else "<1%" if 0 < value < 0.01 else f"{value:.0%}"


def number(value: float, digits: int = 4) -> str:
    """A figure for a table."""
    if math.isnan(value):
        return "-"
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:.{digits}g}"


def span(low: float, high: float) -> str:
    """An interval for a table."""
    return "-" if math.isnan(low) else f"{number(low)} to {number(high)}"


def _figure(record: Record, value: float, least: int) -> str:
    return number(value) if record.n_episodes >= least else "-"
