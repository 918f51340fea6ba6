"""Markdown tables and a plot of cached runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.compare.runs import ALL_TASKS, COMPARED, METHODS, PEERS, PPO_FIRST, Run

NAMES = {"cameo": "CAMEO", "paper": "Paper preset", "prior": "Prior draws", "cma-mae": "CMA-MAE"}
NAMES |= {"map-elites": "MAP-Elites", PPO_FIRST: "PPO, until it solves"}
MIN_PRECISION, MANY = 0.95, 50
LEGEND = f"""\
Each cell is a median over seeds, with the range. "never" means not within the run's steps. "First" is the first time
that the set held a policy which the scorer finds solving. CPU to {MANY} distinct is interpolated between the points of
the curve. Times leave out scoring. The scorer picks the checkpoints of PPO, DQN, A2C and ARS free of charge.
A ratio is CAMEO's figure over the peer's. "5 x 1,000 steps" means five seeds with that budget each."""


def seconds_to(curve: Sequence[dict[str, Any]], distinct: int) -> float:
    """The CPU time at which a curve first reaches so many distinct behaviours; infinite if it never does."""
    for (t0, n0), (t1, n1) in pairwise([(0, 0), *((point["cpu_seconds"], point["distinct"]) for point in curve)]):
        if n1 >= distinct:
            return t0 + (t1 - t0) * (distinct - n0) / (n1 - n0)
    return np.inf


@dataclass(frozen=True)
class Row:
    """
    The runs of one method on one task that differ only in their seeds.

    :param run: One of them
    :param records: Their records
    """

    run: Run
    records: list[dict[str, Any]]

    @property
    def name(self) -> str:
        """The method, with its env object unless that is the default, and a warning if its code has changed since."""
        run = self.run
        env = "" if run.on_default_env else f", {run.width} {run.env} envs"
        stale = any(record["version"] != run.version for record in self.records)
        return (
            NAMES.get(run.method, run.method.upper() if run.method in PEERS else run.method)
            + env
            + " (outdated)" * stale
        )

    @property
    def effort(self) -> str:
        """The name, the number of seeds and the budget."""
        return f"{self.name}, {len(self.records)} x {self.run.budget:,} steps"

    def at(self, figure: str, mark: int | None = None) -> list[float]:
        """Each seed's figure at a mark of the curve, by default the last."""
        points = (point for record in self.records for point in record["curve"])
        return [point[figure] for point in points if point["mark"] == (mark or self.run.budget)]

    def first(self, figure: str) -> list[float]:
        """Each seed's steps or CPU time to its first solving policy."""
        return [record["first"][figure] if record["first"] else np.inf for record in self.records]

    def to_many(self) -> list[float]:
        """Each seed's CPU time to ``MANY`` distinct behaviours."""
        return [seconds_to(record["curve"], MANY) for record in self.records if record["curve"]]


def gather(records: dict[Run, dict[str, Any]], task: str, seeds: Iterable[int], budget: int) -> list[Row]:
    """For each method and env object, the runs of the task with the largest cached budget up to ``budget``."""
    groups: dict[tuple, list[Run]] = {}
    for run in records:
        if run.method in METHODS and run.task == task and run.seed in seeds and run.budget <= budget:
            groups.setdefault((METHODS.index(run.method), not run.on_default_env, run.env, run.width), []).append(run)
    rows = []
    for _, runs in sorted(groups.items()):
        longest = max(runs, key=lambda run: run.budget)
        rows.append(Row(longest, [records[run] for run in runs if run.budget == longest.budget]))
    return rows


def _middle(values: Iterable[float]) -> float:
    """The median of those that are numbers: an empty set has no precision."""
    return median([value for value in values if not np.isnan(value)] or [np.nan])


def _number(value: float, digits: int) -> str:
    return "-" if np.isnan(value) else "never" if np.isinf(value) else f"{value:,.{digits}f}"


def _cell(values: Sequence[float], digits: int = 0) -> str:
    middle = _number(_middle(values), digits)
    if len(known := {value for value in values if not np.isnan(value)}) < 2:
        return middle
    return f"{middle} ({_number(min(known), digits)} to {_number(max(known), digits)})"


def _ratio(ours: float, theirs: float) -> str:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.divide(ours, theirs)
    return "-" if np.isnan(ratio) else f"{ratio:.2f}"


def _markdown(lines: list[dict[str, str]]) -> str:
    columns = list(dict.fromkeys(name for line in lines for name in line))
    cells = [columns, ["---"] * len(columns), *([line.get(name, "-") for name in columns] for line in lines)]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _find(rows: list[Row], method: str) -> Row | None:
    return next((row for row in rows if row.run.method == method and row.run.on_default_env), None)


def _details(row: Row, cameo: Row | None) -> dict[str, str]:
    line = {"Method": row.name, "Seeds": str(len(row.records))}
    line["Steps"] = "-" if row.run.method == PPO_FIRST else f"{row.run.budget:,}"
    line |= {figure.capitalize(): _cell(row.at(figure)) for figure in ("returned", "solving", "distinct")}
    if n_ways := ALL_TASKS[row.run.task].n_ways:
        line[f"Ways, of {n_ways}"] = _cell(row.at("ways"))
    line |= {"Precision": _cell(row.at("precision"), 2), "CPU s": _cell(row.at("cpu_seconds"))}
    line |= {"Wall s": _cell(row.at("wall_seconds")), f"CPU s to {MANY} distinct": _cell(row.to_many(), 1)}
    line |= {"First: steps": _cell(row.first("steps")), "First: CPU s": _cell(row.first("cpu_seconds"), 1)}
    if cameo and 0 < row.run.budget < cameo.run.budget:
        line["CAMEO's distinct at these steps"] = _cell(cameo.at("distinct", row.run.budget))
    return line


def _summaries(cameo: Row, rows: list[Row]) -> tuple[dict[str, str], dict[str, str]]:
    """A task's lines in the two headline tables: the size of the set, and the time taken."""
    peers = [row for row in rows if row.run.method in PEERS]
    precise = [row for row in peers if _middle(row.at("precision")) >= MIN_PRECISION]
    sets = {"Task": cameo.run.task, "Runs": cameo.effort, "Distinct": _cell(cameo.at("distinct"))}
    sets["Precision"] = _cell(cameo.at("precision"), 2)
    for label, rivals in {f"{MIN_PRECISION:.0%}": precise, "any": peers}.items():
        best = max(rivals, key=lambda row: _middle(row.at("distinct")), default=None)
        theirs = _middle(best.at("distinct")) if best else 0 if peers else np.nan
        sets[f"Best peer, {label} precision"] = _number(theirs, 0) + (f" ({best.effort})" if best and theirs else "")
        sets[f"Ratio, {label}"] = _ratio(_middle(cameo.at("distinct")), theirs)
    if prior := _find(rows, "prior"):
        sets["Prior draws"] = _cell(prior.at("distinct"))

    times = {"Task": cameo.run.task, f"CPU s to {MANY} distinct": _cell(cameo.to_many(), 1)}
    if fastest := min(peers, key=lambda row: _middle(row.to_many()), default=None):
        theirs = _middle(fastest.to_many())
        times["Fastest peer"] = _number(theirs, 1) + (f" ({fastest.effort})" if np.isfinite(theirs) else "")
        times["Ratio"] = _ratio(_middle(cameo.to_many()), theirs)
    ppo = _find(rows, PPO_FIRST) or _find(rows, "ppo")
    for figure, label, digits in (("cpu_seconds", "CPU s", 1), ("steps", "steps", 0)):
        times[f"First: {label}"] = _cell(cameo.first(figure), digits)
        if ppo:
            times[f"PPO's {label}"] = _cell(ppo.first(figure), digits)
            times[f"Ratio, {label}"] = _ratio(_middle(cameo.first(figure)), _middle(ppo.first(figure)))
    return sets, times


def tables(results: dict[str, list[Row]]) -> str:
    """The headline tables, with CAMEO's figures divided by the peers', and then one table for each task."""
    headlines = [_summaries(cameo, rows) for rows in results.values() if (cameo := _find(rows, "cameo"))]
    parts = [LEGEND, *(_markdown(list(lines)) for lines in zip(*headlines, strict=True))]
    for task, rows in results.items():
        parts += [f"### {task}", _markdown([_details(row, _find(rows, "cameo")) for row in rows])]
    return "\n\n".join(parts)


def plot(results: dict[str, list[Row]], path: Path) -> None:
    """Draw distinct behaviours against steps: the median over seeds, and a band for their range."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, StrMethodFormatter

    from sb3_cameo.analysis.plots import style

    n_columns = min(len(results), 3)
    n_rows = -(-len(results) // n_columns)
    figure, handles = Figure((max(3.8 * n_columns, 7), 2.9 * n_rows + 0.6), layout="constrained"), {}
    for i, (task, rows) in enumerate(results.items()):
        ax = style.axes(figure.add_subplot(n_rows, n_columns, i + 1))
        for row in (row for row in rows if row.run.on_default_env and row.run.method in COMPARED):
            marks, index = [point["mark"] for point in row.records[0]["curve"]], METHODS.index(row.run.method)
            counts = np.array([row.at("distinct", mark) for mark in marks])
            look: dict[str, Any] = {"color": (*style.PALETTE, style.MUTED)[index], "zorder": 20 - index}
            ax.fill_between(marks, counts.min(1), counts.max(1), color=look["color"], alpha=0.12, linewidth=0)
            look |= {"linewidth": 1.4 if index else 2.6, "marker": "o", "markersize": 4, "markevery": [-1]}
            (handles[index],) = ax.plot(marks, np.median(counts, 1), label=row.name, clip_on=False, **look)
        ax.set_yscale("symlog", linthresh=1, linscale=0.4)
        ax.set(title=task, xlim=(0, None), ylim=(0, max(ax.get_ylim()[1], 10)))
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    figure.supxlabel("Env steps")
    figure.supylabel("Distinct solving behaviours")
    figure.legend(
        handles=[handles[index] for index in sorted(handles)], loc="outside upper center", ncols=5, frameon=False
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
