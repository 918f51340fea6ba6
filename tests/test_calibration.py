"""A quick part of ``python -m benchmarks.calibration``, and checks of the benchmark itself."""

from functools import partial

import numpy as np
import pytest

from benchmarks.calibration import __main__ as command
from benchmarks.calibration import control, end_to_end, rows, simulated
from benchmarks.calibration.cases import CASES
from benchmarks.calibration.envs import Drive
from benchmarks.calibration.outcome import SHARES
from benchmarks.calibration.report import failures, sighted


def outcomes(part, name, budget, n_seeds):
    return sighted([next(part.run(CASES[name], [budget], seed)) for seed in range(n_seeds)])


@pytest.mark.parametrize(
    ("name", "budget"), [("2% lose 50", 2000), ("Gaussian, 90% bad", 1000), ("Pass 80%", 800), ("CVaR", 1500)]
)
def test_simulated_nominees(name, budget):
    runs = outcomes(simulated, name, budget, 8)
    assert sum(run["size"] > 0 for run in runs) >= 4
    assert not failures(runs)


def test_end_to_end():
    runs = outcomes(end_to_end, "20% lose 5", 1200, 3)
    assert any(run["size"] for run in runs)
    assert not failures(runs)


@pytest.mark.parametrize("name", ["0.5% lose 1,000", "Pass always"])
def test_a_short_run_in_which_nothing_went_wrong_verifies_nothing(name):
    runs = [next(simulated.run(CASES[name], [300], seed)) for seed in range(8)]
    assert any(run["blind"] for run in runs) and not any(run["size"] for run in runs)


def test_the_control_fails():
    assert {*SHARES, "return of ten", "return of best"} <= set(failures(outcomes(control, "2% lose 50", 2000, 8)))


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_a_case_is_what_it_claims(case):
    for place, bad in ((0.0, True), (case.share, True), (1.0, case.share == 1)):
        law = case.law(place)
        returns, _ = law.draw(np.random.default_rng(0), 100_000)
        values = case.utility.values(returns)
        assert values.mean() == pytest.approx(law.worth(case.utility), abs=4 * values.std() / len(values) ** 0.5 + 1e-9)
        assert case.target is None or (law.worth(case.utility) < case.target) == bad


@pytest.mark.parametrize(("throttle", "mean"), [(1, 9.4), (-0.5, 9.8)])
def test_the_truth_of_a_drive(throttle, mean):
    class Steady:
        def predict(self, observations, deterministic):
            return np.tile([throttle, 0], (len(observations), 1)), None

    assert Drive().truth(Steady()).law.mean == pytest.approx(mean)


def test_the_command_fails_on_a_bad_verifier_and_on_a_control_that_passes(monkeypatch, tmp_path, capsys):
    def main(part, name):
        series = rows.Series(part, name, partial(control.run, CASES[name]), {1000: 6})
        monkeypatch.setattr(command, "SERIES", [series])
        command.main([])

    monkeypatch.setattr(rows, "CACHE", tmp_path)
    main(rows.CONTROL, "2% lose 50")
    assert "| 2% lose 50 | 1,000 | 6 of 6 |" in capsys.readouterr().out and len(list(tmp_path.rglob("*.json"))) == 6
    with pytest.raises(SystemExit, match="1,000: set"):
        main(rows.SIMULATED, "2% lose 50")
    monkeypatch.setattr(control, "ONE_SIDED", 1e9)
    with pytest.raises(SystemExit, match="passed"):
        main(rows.CONTROL, "Gaussian, 50% bad")
