"""The runs behind each row of the table, and their cache."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.calibration import control, end_to_end, simulated
from benchmarks.calibration.cases import CASES
from benchmarks.calibration.outcome import Outcome
from benchmarks.version import SOURCE, digest

CACHE = Path(__file__).parents[1] / "cache" / "calibration"
#: A result is reused only while neither the package nor what makes the runs has changed.
MAKERS = ("cases", "control", "end_to_end", "envs", "laws", "outcome", "simulated")
VERSION = digest(SOURCE.encode(), *(Path(__file__).with_name(f"{name}.py").read_bytes() for name in MAKERS))
SIMULATED, END_TO_END, CONTROL = PARTS = ("simulated", "end-to-end", "control")
DRIVE = "Drive"
#: End to end, one false policy in three runs fails a row. Where that has happened, more seeds tell chance from fault.
MORE_SEEDS = {"1% lose 100, no noise": 4}


@dataclass(frozen=True)
class Series:
    """
    The runs of one case.

    :param run: Gives one seed's outcome at each of some budgets
    :param seeds: For each budget in rising order, the number of runs. A long run continues a short one.
    """

    part: str
    name: str
    run: Callable[[Sequence[int], int], Iterator[Outcome]]
    seeds: dict[int, int]

    def outcomes(self, repeat: int = 1) -> dict[int, list[Outcome]]:
        """Those of each budget, with ``repeat`` times the usual number of seeds."""
        found: dict[int, list[Outcome]] = {budget: [] for budget in self.seeds}
        for seed in range(repeat * max(self.seeds.values())):
            budgets = [budget for budget, n in self.seeds.items() if seed < repeat * n]
            for budget, outcome in zip(budgets, self._cached(budgets, seed), strict=True):
                found[budget].append(outcome)
        return found

    def _cached(self, budgets: list[int], seed: int) -> list[Outcome]:
        path = CACHE / VERSION / (re.sub(r"\W+", "_", f"{self.part} {self.name} {budgets} seed{seed}") + ".json")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := path.with_suffix(".partial")).write_text(json.dumps(list(self.run(budgets, seed))))
            draft.replace(path)
        return json.loads(path.read_text())


# A real run spends its first episodes on a warm-up, so its short budget is a little longer.
SERIES = [
    *(
        Series(SIMULATED, name, partial(simulated.run, case), {case.short: 30, 5000: 12})
        for name, case in CASES.items()
    ),
    *(
        Series(END_TO_END, name, partial(end_to_end.run, case), {case.short + 200: 5 * n, 4000: 3 * n})
        for name, case in CASES.items()
        for n in [MORE_SEEDS.get(name, 1)]
    ),
    Series(END_TO_END, DRIVE, end_to_end.drive, {100_000: 6, 1_000_000: 3}),
    *(Series(CONTROL, name, partial(control.run, CASES[name]), {5000: 12}) for name in ("2% lose 50", "Heavy tail")),
]
