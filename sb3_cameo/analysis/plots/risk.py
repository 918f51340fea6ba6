"""Plots of returns and their risk."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from sb3_cameo.analysis.plots.style import INK, MUTED, as_records, axes, colour, label_points, legend_above, plain
from sb3_cameo.archive.records import Record
from sb3_cameo.checks import check_number

# Each measure of risk: its label, how to read it, and 1 if more is riskier or -1 if more is safer.
RISKS: dict[str, tuple[str, Callable[[Record], float], int]] = {
    "std": ("standard deviation of the return", lambda record: record.std_return, 1),
    "cvar": ("CVaR: mean of the worst 10% of returns", lambda record: record.cvar, -1),
    "worst": ("worst return", lambda record: record.worst_return, -1),
    "failure": ("share of episodes that fail", lambda record: 1 - record.success_rate, 1),
    "cost": ("mean cost", lambda record: record.mean_cost, 1),
}
N_BINS, LIMIT = 40, "#A5423C"
# With no more policies than this, each gets a label.
MAX_LABELS = 12
# More histograms than this would be too flat to read.
MAX_HISTOGRAMS = 60


def pareto_front(risks: ArrayLike, returns: ArrayLike) -> np.ndarray:
    """The indices of the points that no other beats on both low risk and high return, from the safest on."""
    risks, returns = np.asarray(risks, float), np.asarray(returns, float)
    order = np.lexsort((-returns, risks))
    best_before = np.maximum.accumulate(np.r_[-np.inf, returns[order]])[:-1]
    return order[returns[order] > best_before]


def plot_risk_return(
    records: Sequence[Record], risk: str = "std", ax: Axes | None = None, limit: float | None = None
) -> Axes:
    """
    Mean return against risk, and the Pareto front of those estimates. Return, cost and measures have 95% intervals.

    :param records: From ``model.records()`` or ``profile``
    :param risk: ``"std"``, ``"cvar"``, ``"worst"``, ``"failure"``, ``"cost"`` or the key of a measure, of which more
        counts as riskier. Safer is always to the left.
    :param ax: Where to draw
    :param limit: A risk to mark, with what lies beyond it
    """
    records = as_records(records)
    limit = None if limit is None else check_number("limit", limit)
    measured = all(risk in record.measures for record in records)
    if not measured and risk not in RISKS:
        raise ValueError(f"risk must be one of {[*RISKS, *records[0].measures]}; got {risk!r}")
    title, read, sign = (f"mean {plain(risk)}", lambda record: record.measures[risk], 1) if measured else RISKS[risk]
    x, y, low, high = np.array([(read(r), r.mean_return, r.mean_low, r.mean_high) for r in records]).T
    if np.isnan(x).any():
        need = {"failure": 'an env that reports info["is_success"]', "std": "two episodes or more of each policy"}
        raise ValueError(f"risk={risk!r} needs {need.get(risk, 'episodes of each policy in which it was reported')}.")
    ax, front = axes(ax), pareto_front(sign * x, y)
    ax.vlines(x, low, high, MUTED, alpha=0.45, linewidth=1)
    if measured or risk == "cost":
        ends = np.array([r.measure_intervals[risk] if measured else (r.cost_low, r.cost_high) for r in records])
        ax.hlines(y, ends[:, 0], ends[:, 1], MUTED, alpha=0.45, linewidth=1)
        title += ", with 95% interval"
    if limit is not None:
        ax.axvline(limit, color=LIMIT, ls="--", lw=1.2, label=f"limit {limit:g}")
        ax.update_datalim([(limit, y[0])])
    ax.scatter(x, y, 22, MUTED, linewidths=0, label="policy")
    ax.plot(x[front], y[front], "o-", color=colour(0), mec="white", ms=8, drawstyle="steps-post", label="Pareto front")
    ax.margins(0.08)
    ax.xaxis.set_inverted(sign < 0)
    if limit is not None:
        ax.set_xlim(ax.get_xlim())
        ax.axvspan(limit, ax.get_xlim()[1], color=LIMIT, alpha=0.06, lw=0)
    named = [i for i, record in enumerate(records) if i not in front and (record.name or len(records) <= MAX_LABELS)]
    labels, points = records.labels(), list(zip(x.tolist(), y.tolist(), strict=True))
    # Policies at the very same point share a label.
    counts, texts = Counter(points), dict[tuple[float, float], str]()
    for index in [*front, *named]:
        more = counts[points[index]] - 1
        texts.setdefault(points[index], labels[index] + (f" and {more} more" if more else ""))
    label_points(ax, np.array(list(texts))[:MAX_LABELS], list(texts.values())[:MAX_LABELS])
    ax.set(xlabel=f"{title} (riskier →)", ylabel="mean return, with 95% interval")
    legend_above(ax)
    return ax


def plot_returns(records: Sequence[Record], ax: Axes | None = None) -> Axes:
    """
    A histogram of each policy's returns, one above another, with its mean and CVaR. Each is scaled to its own peak.

    With more than 60 policies, each histogram is one row of an image, darker where returns are more common.

    :param records: From ``model.records(n)`` or ``profile``
    :param ax: Where to draw
    """
    records = as_records(records)
    ax = axes(ax, (6.4, min(1.3 + 0.6 * len(records), 12)))
    edges = _bins(np.concatenate([record.returns for record in records]))
    counts = np.array([np.histogram(record.returns, edges)[0] for record in records])
    shares, rows = counts / counts.max(1, keepdims=True), np.arange(len(records))
    # A rare return is what matters most, so in either form it is never too faint to see.
    if len(records) <= MAX_HISTOGRAMS:
        for row, heights in enumerate(np.maximum(0.7 * shares, 0.025 * (counts > 0))):
            ax.stairs(heights - row, edges, baseline=-row, fill=True, color=colour(row), alpha=0.85)
        ax.set_yticks(-rows, list(map(plain, records.labels())), va="bottom")
        ax.set_ylim(0.65 - len(records), 0.8)
        marks, size = -rows - 0.11, 28
    else:
        extent = (edges[0], edges[-1], len(records) - 0.5, -0.5)
        ax.imshow(np.maximum(shares, 0.2 * (counts > 0)), "Blues", vmin=0, aspect="auto", extent=extent)
        ax.set_ylabel("policy")
        marks, size = rows.astype(float), 8
    ax.scatter([r.mean_return for r in records], marks, size, INK, marker="^", linewidths=0, label="mean")
    ax.scatter([r.cvar for r in records], marks, size, marker="^", fc="none", ec=INK, lw=0.8, label="CVaR 10%")
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.set_xlabel("return of an episode")
    legend_above(ax)
    return ax


def _bins(returns: np.ndarray) -> np.ndarray:
    """Bin edges. Whole returns get bins of whole width, or some bins would hold more values than others."""
    low, span = returns.min(), np.ptp(returns)
    if span >= 10 and (returns == returns.round()).all():
        width = np.ceil(span / (1.5 * N_BINS))
        return low - 0.5 + width * np.arange(span // width + 2)
    width = (span or max(abs(low), 1)) / N_BINS
    return low + width * (np.arange(N_BINS + 2) - 0.5 - (0 if span else N_BINS // 2))
