"""
Check verified policies and their records against the exact truth. Runs are cached in ``benchmarks/cache/calibration``.

    python -m benchmarks.calibration                                    # everything
    python -m benchmarks.calibration --part simulated --case Gaussian --repeat 5

It exits with an error if a row has too many false policies or too little coverage, or if a control passes.
"""

import argparse
from collections.abc import Sequence

import torch as th

from benchmarks.calibration.outcome import SHARES, Outcome
from benchmarks.calibration.report import cells, failures, markdown, sighted
from benchmarks.calibration.rows import CONTROL, DRIVE, PARTS, SERIES, Series

#: A case, a budget, and the outcomes of its runs.
Row = tuple[str, str, list[Outcome]]


def parse(argv: Sequence[str] | None) -> tuple[list[Series], int]:
    """The series that the command line asks for, and by how much to multiply their seeds."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--case", default="", help="only the cases whose names contain this")
    parser.add_argument("--repeat", type=int, default=1, help="run this many times the usual number of seeds")
    arguments = parser.parse_args(argv)
    if arguments.repeat < 1:
        parser.error("--repeat must be positive")
    if not (chosen := [each for each in SERIES if each.part in arguments.part and arguments.case in each.name]):
        parser.error(f"no case matches {arguments.case!r}: choose from {sorted({each.name for each in SERIES})}")
    return chosen, arguments.repeat


def show(title: str, rows: Sequence[Row]) -> None:
    """Print a table."""
    if rows:
        table = markdown([{"Case": name, "Episodes": budget} | cells(outcomes) for name, budget, outcomes in rows])
        print(f"{title}\n\n{table}\n", flush=True)


def report(part: str, rows: Sequence[Row]) -> list[str]:
    """Print one part's tables, and return what is wrong with it."""
    if part == CONTROL:
        show(part, rows)
        return [f"{part}, {name}: passed" for name, _, runs in rows if not set(failures(sighted(runs))) & set(SHARES)]
    # One row has few runs, so a small excess would show only over all of them. Each run counts once, at its end.
    longest = {name: runs for name, _, runs in rows}
    rows = [*rows, ("All", "the longer", [run for runs in longest.values() for run in runs])]
    show(f"{part}: all runs", rows)
    show(
        f"{part}: rows in which a run returned policies without ever having seen the loss",
        [
            (f"{name}: {label}", budget, some)
            for name, budget, runs in rows[:-1]
            if any(run["blind"] and run["size"] for run in runs)
            for label, blind in (("seen", False), ("never seen", True))
            if (some := [run for run in runs if run["blind"] == blind])
        ],
    )
    return [f"{part}, {name}, {budget}: {what}" for name, budget, runs in rows for what in failures(sighted(runs))]


def main(argv: Sequence[str] | None = None) -> None:
    """Print the tables."""
    chosen, repeat = parse(argv)
    th.set_num_threads(1)
    wrong = []
    for part in dict.fromkeys(series.part for series in chosen):
        rows = [
            (series.name, f"{budget:,}{' steps' * (series.name == DRIVE)}", outcomes)
            for series in chosen
            if series.part == part
            for budget, outcomes in series.outcomes(repeat).items()
        ]
        wrong += report(part, rows)
    if wrong:
        raise SystemExit("\n".join(["Not calibrated:", *wrong]))


if __name__ == "__main__":
    main()
