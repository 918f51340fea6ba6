"""Turns records into a line for each run, and a Markdown table over seeds."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from math import inf
from statistics import fmean, median

from benchmarks.ten import runs
from benchmarks.ten.cases import CASES, TEN
from benchmarks.ten.runs import PPO, Record, Run
from benchmarks.ten.spread import spread
from benchmarks.version import SOURCE

Figures = dict[str, float]
COLUMNS = (
    "returned",
    "solving",
    "precision",
    "mean spread",
    "least spread",
    "ways",
    "return of predict",
    "steps to ten",
    "CPU s to ten",
    "steps",
    "CPU s",
    "set size",
)
LEGEND = """\
Medians and ranges over seeds. Precision forgives one standard error. PPO gives one policy a seed, so its seeds are
scored together as one set, and its steps and CPU seconds are scaled from them to ten runs, with no verification."""


def set_figures(policies: Sequence[Record], name: str, baseline: Sequence[Record]) -> Figures:
    """
    Score a set of policies.

    :param policies: Results of ``runs.observe``
    :param name: The task's name
    :param baseline: PPO's records, which give the spread its scale. If there are none, the set gives its own.
    """
    task = CASES[name].task
    if task.threshold is None:
        return {}
    solving = [policy for policy in policies if policy["solves"]]
    figures: Figures = {"returned": len(policies), "solving": len(solving)}
    if policies:
        figures["precision"] = fmean(policy["nearly_solves"] for policy in policies)
    described = [policy["halves"] for policy in policies]
    if distances := spread(described, [record["predict"]["halves"] for record in baseline] or described):
        figures["mean spread"], figures["least spread"] = distances
    if task.n_ways:
        figures["ways"] = len({policy["way"] for policy in solving} - {None})
    return figures


def run_figures(record: Record, baseline: Sequence[Record]) -> Figures:
    """Score one run. If CAMEO never had ten, the cost of getting them is infinite."""
    figures = set_figures(record["policies"], record["run"]["task"], baseline)
    figures["return of predict"] = fmean(record["predict"]["returns"])
    figures["steps"], figures["CPU s"] = record["whole"]["steps"], record["whole"]["cpu_seconds"]
    if record["run"]["method"] != PPO:
        to_ten = record["to_ten"] or {"steps": inf, "cpu_seconds": inf}
        figures["steps to ten"], figures["CPU s to ten"] = to_ten["steps"], to_ten["cpu_seconds"]
        figures["set size"] = record["size"]
    return figures


def _number(value: float) -> str:
    if value == inf:
        return "never"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _summary(values: Sequence[float]) -> str:
    if not values:
        return "-"
    middle, low, high = (_number(of(values)) for of in (median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def _notes(records: Sequence[Record], baseline: Sequence[Record]) -> list[str]:
    """Say what a reader must know to trust the figures of some runs on one task."""
    notes = []
    if any(record["policies"] for record in records):
        notes.append(f"scale from {len(baseline)} of PPO's seeds" if baseline else "own scale: no baseline is cached")
    if any(record.get("source", SOURCE) != SOURCE for record in records):
        notes.append("from other source than the present")
    return notes


def line(run: Run, record: Record) -> str:
    """Describe one run."""
    baseline = runs.baseline(run.task)
    figures = run_figures(record, baseline)
    cells = ", ".join(f"{column} {_number(figures[column])}" for column in COLUMNS if column in figures)
    return "; ".join([f"{run.task} {run.method} seed {run.seed}: {cells}", *_notes([record], baseline)])


def _row(run: Run, records: Sequence[Record], baseline: Sequence[Record]) -> list[str]:
    """Summarise the records of the runs that differ from this one only in their seeds."""
    each = [run_figures(record, baseline) for record in records]
    values = {column: [figures[column] for figures in each if column in figures] for column in COLUMNS}
    if run.method == PPO:
        pooled = set_figures([policy for record in records for policy in record["policies"]], run.task, baseline)
        pooled |= {column: TEN * fmean(values[column]) for column in ("steps", "CPU s")}
        values |= {column: [value] for column, value in pooled.items()}
    n_ways = CASES[run.task].task.n_ways
    title = f"{run.task} ({n_ways} ways)" if n_ways else run.task
    cells = (_summary(values[column]) for column in COLUMNS)
    return [title, run.method, f"{run.steps:,}", str(len(records)), *cells, "; ".join(_notes(records, baseline))]


def table(names: Iterable[str], seeds: Sequence[int] | None = None, steps: int | None = None) -> str | None:
    """
    Return a row for each cached method and budget on these tasks, or ``None`` if there is none.

    :param names: Keys of ``CASES``
    :param seeds: If given, only CAMEO's runs with these seeds count
    :param steps: If given, only CAMEO's runs with this budget count
    """
    baselines = {name: runs.baseline(name) for name in names}  # this also caches the scores of newly trained seeds
    records = runs.cached()
    chosen = sorted(
        run
        for run in records
        if run.method == PPO or (steps in (None, run.steps) and (seeds is None or run.seed in seeds))
    )
    rows = []
    for name, baseline in baselines.items():
        for _, group in groupby((run for run in chosen if run.task == name), lambda run: (run.method, run.steps)):
            alike = list(group)
            rows.append(_row(alike[0], [records[run] for run in alike], baseline))
    if not rows:
        return None
    header = ["task", "method", "budget", "seeds", *COLUMNS, "notes"]
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    return "\n".join([*lines, "", LEGEND])
