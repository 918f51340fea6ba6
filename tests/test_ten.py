from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from benchmarks import zoo
from benchmarks.holdout import SLALOM
from benchmarks.scoring import run_episodes
from benchmarks.tasks import TASKS
from benchmarks.ten import ours, report, runs
from benchmarks.ten.__main__ import main
from benchmarks.ten.cases import CASES, Case
from benchmarks.ten.runs import Run
from benchmarks.ten.spread import halves, spread
from tests.test_holdout import each
from tests.test_scoring import Rule

NAME = "CartPole-v1"
SHORT = replace(TASKS[NAME], threshold=20, n_episodes=4, env_kwargs={"max_episode_steps": 50})
LIBRARIES = {"v5": "mujoco", "MiniGrid": "minigrid", "highway": "highway_env"}


@pytest.fixture(autouse=True)
def small(tmp_path, monkeypatch):
    monkeypatch.setattr(zoo, "CACHE", tmp_path)
    monkeypatch.setattr(runs, "BASELINES", tmp_path / "baselines")
    monkeypatch.setitem(CASES, NAME, Case(SHORT, 30000, 256))


def case_of(name):
    for mark, library in LIBRARIES.items():
        if mark in CASES[name].task.env_id:
            pytest.importorskip(library)
    return CASES[name]


def test_spread_is_in_the_baselines_units_and_leaves_out_constant_coordinates():
    policies = [[[[mean, 9 * mean], [1, 0]]] * 2 for mean in (0, 2, 6)]
    baseline = [[[[5, 5], [deviation, 0]]] * 2 for deviation in (1, 3)]
    assert spread(policies, baseline) == pytest.approx((2 / np.sqrt(2), 1 / np.sqrt(2)))
    assert spread(policies[:1], baseline) is None and spread(policies, np.zeros((1, 2, 2, 2))) is None


def test_noise_cancels_and_a_real_difference_stays():
    rng, space = np.random.default_rng(0), spaces.Box(-np.inf, np.inf, (400,))
    same, twin, shifted = (halves(list(rng.normal(mean, 1, (4, 11, 400))), space) for mean in (0, 0, 1))
    assert np.sqrt(np.mean((same.mean(0) - twin.mean(0)) ** 2)) > 0.18
    assert spread([same, twin], [same])[0] < 0.1
    assert spread([same, shifted], [same])[0] == pytest.approx(np.sqrt(0.5) / same[:, 1].mean(), rel=0.1)


def test_one_route_is_both_halves_and_its_states_are_one_hot():
    described = halves([np.array([0, 2, 1])], spaces.Discrete(3))
    assert described.tolist() == [[[0.5, 0, 0.5], [0.5, 0, 0.5]]] * 2


def test_only_solving_policies_count_towards_the_ways():
    task, env = replace(SLALOM, n_episodes=2), SLALOM.make().unwrapped
    rules = [each(lambda obs, way=way: env.reference(obs, way)) for way in (0, 5, 5)] + [each(lambda obs: env.idle)]
    figures = report.set_figures([runs.observe(rule, task) for rule in rules], "Slalom", [])
    assert [figures[key] for key in ("returned", "solving", "precision", "ways", "least spread")] == [4, 3, 0.75, 2, 0]
    assert figures["mean spread"] > 0


def test_the_stopwatch_stops_when_there_are_first_ten():
    stopwatch = ours.Stopwatch()
    for step, logs in enumerate([{}, {"set/size": 9}, {"set/size": 10}, {"set/size": 12}, {}]):
        stopwatch.write(logs, {}, step)
    assert (stopwatch.to_ten.steps, stopwatch.size) == (2, 12)


def test_a_cached_run_is_scored_anew_when_the_baseline_arrives(monkeypatch, capsys):
    main([NAME, "--seeds", "0"])
    assert "own scale" in capsys.readouterr().out and not list(zoo.CACHE.glob("ppo*"))
    record = Run(NAME, "cameo", 30000, 0).result()
    alone = report.run_figures(record, [])
    assert alone["returned"] == min(alone["set size"], 10) > 1
    assert (alone["steps to ten"] <= alone["steps"]) == (record["to_ten"] is not None)

    monkeypatch.delattr(ours, "learn")
    costs = [zoo.train("ppo", NAME, seed, 256, SHORT).cpu_seconds for seed in (0, 1)]
    assert report.run_figures(record, runs.baseline(NAME))["mean spread"] != alone["mean spread"]
    main(["--table"])
    lines = capsys.readouterr().out.splitlines()[:4]
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines)
    cameo, ppo = (dict(zip(header, row, strict=True)) for row in rows)
    assert (cameo["method"], cameo["notes"]) == ("cameo", "scale from 2 of PPO's seeds")
    assert (ppo["seeds"], ppo["returned"], ppo["steps"]) == ("2", "2", "2,560")
    assert float(ppo["CPU s"]) == pytest.approx(5 * sum(costs), rel=0.01)

    monkeypatch.setattr(report, "SOURCE", "edited")
    main([NAME, "--seeds", "0"])
    assert "other source" in capsys.readouterr().out
    with pytest.raises(AttributeError, match="learn"):
        main([NAME, "--seeds", "0", "--fresh"])


def test_a_variant_that_verifies_nothing_scores_nothing(monkeypatch, capsys):
    monkeypatch.setitem(ours.VARIANTS, "too-high", {"target_return": 51})
    main([NAME, "--seeds", "0", "--steps", "800", "--method", "too-high"])
    line = capsys.readouterr().out
    assert "returned 0, solving 0" in line and "steps to ten never" in line and "spread" not in line


@pytest.mark.parametrize("argv", [[], ["Nowhere"], [NAME, "--steps", "0"], [NAME, "--seeds", "-1"], ["--table"]])
def test_bad_commands_are_refused(argv):
    with pytest.raises(SystemExit) as error:
        main(argv)
    assert error.value.code


@pytest.mark.parametrize("name", CASES)
def test_every_task_can_be_scored_with_its_baseline(name):
    task = replace(case_of(name).task, n_episodes=2, scoring_limit=3)
    model, _ = zoo.build("ppo", task.env_id, 0, task)
    seen = runs.observe(model, task, model.get_vec_normalize_env())
    assert np.shape(seen["halves"]) == (2, 2, spaces.flatdim(model.observation_space))
    assert len(seen["returns"]) == 2 and ("solves" in seen) == (task.threshold is not None)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "MiniGrid" in case.task.env_id])
def test_minigrid_is_scored_over_its_own_time_limit(name):
    task = replace(case_of(name).task, n_episodes=1)
    turn = Rule(lambda obs: np.zeros(len(obs), dtype=int))
    assert run_episodes(turn, task).lengths[0] == task.make().unwrapped.max_steps


def test_ppo_trains_on_the_normalised_view_that_it_acted_on():
    task = case_of("DoorKey-5x5").task
    model, _ = zoo.build("ppo", task.env_id, 0, task)
    model.n_epochs = 1
    seen = model.learn(1).rollout_buffer.observations
    assert task.make().observation_space.dtype == np.uint8 and seen.min() < 0
