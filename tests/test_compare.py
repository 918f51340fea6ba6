import json
import time
from dataclasses import replace

import numpy as np
import pytest
from filelock import FileLock

from benchmarks import zoo
from benchmarks.compare import ours, qd_settings, recorder, report, runs, sb3
from benchmarks.compare.__main__ import main
from benchmarks.compare.network import Network, Player, Policy
from benchmarks.compare.recorder import BudgetSpent, Recorder
from benchmarks.compare.runs import ALL_TASKS, Run
from benchmarks.scoring import judge
from benchmarks.tasks import TASKS
from tests.test_scoring import balance

SHORT = replace(TASKS["CartPole-v1"], threshold=18, n_episodes=8, env_kwargs={"max_episode_steps": 20})


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(zoo, "CACHE", tmp_path)
    monkeypatch.setitem(ALL_TASKS, "CartPole-v1", SHORT)


def store(method, seed, distinct, precision=1.0, budget=1000):
    """Cache a run whose set grows evenly, by ``distinct`` in all, and takes one CPU second for 100 steps."""
    run, curve = Run(method, "CartPole-v1", seed, budget), []
    for mark in range(100, budget + 1, 100):
        curve.append(dict.fromkeys(("returned", "solving", "distinct"), distinct * mark // budget) | {"mark": mark})
        curve[-1] |= {"steps": mark, "cpu_seconds": mark / 100, "wall_seconds": mark / 100, "precision": precision}
    zoo.write_record(run.path, {"run": vars(run), "version": run.version, "curve": curve, "first": curve[0]})


def test_recorder_scores_each_policy_once_with_the_clock_stopped(monkeypatch):
    clock, scored, held = [0.0], [], []

    def slow_judge(policy, task):
        clock[0] += 1000
        scored.append(policy)
        return judge(policy, task)

    monkeypatch.setattr(time, "process_time", lambda: clock[0])
    monkeypatch.setattr(recorder, "judge", slow_judge)
    follower = Recorder(SHORT, 100_000)
    follower.start(lambda: [follower.judge(policy, b"same") for policy in held])
    with pytest.raises(BudgetSpent):
        for steps in range(100, 200_000, 100):
            clock[0] += 1
            held[:] = [balance()] * (steps > 3100)
            follower.advance(steps)
    assert steps == 100_000 and len(scored) == 1 and follower.first["steps"] == 3200
    assert all(point["cpu_seconds"] * 100 == point["steps"] == point["mark"] for point in follower.curve)
    assert [point["distinct"] for point in follower.curve] == [0] * 3 + [1] * 13


@pytest.mark.parametrize("name, hidden", [("CartPole-v1", 4), ("FrozenLake8x8-v1", 0), ("Doors", 4)])
def test_player_runs_each_episode_under_its_own_policy_and_counts_every_step(name, hidden):
    task, paths, counts = ALL_TASKS[name], [], []
    network = Network(task.make(), hidden, 0.1, task.scale or 1.0)
    weights = np.random.default_rng(0).standard_normal((5, network.n_weights))

    def describe(path):
        paths.append(path)
        return [len(paths) - 1]

    returns, order = Player([task.make() for _ in range(3)], network, describe, counts.append, 0).play(weights, 2)
    assert counts[-1] == sum(len(path) - 1 for path in paths) and len(paths) == 10
    env = task.make().unwrapped
    for (row, episode), total in np.ndenumerate(returns):
        path, policy = paths[order[row, episode, 0]], Policy(network, weights[row])
        env.reset()
        env.state = path[0].tolist()
        steps = [env.step(action) for action in policy.predict(path[:-1])[0].tolist()]
        assert np.array([step[0] for step in steps]) == pytest.approx(path[1:], abs=1e-4)
        assert sum(step[1] for step in steps) == total


@pytest.mark.parametrize("method", ["cameo", "prior", *qd_settings.METHODS, "ars"])
def test_a_run_finds_solvers_within_its_budget(method, monkeypatch):
    if method in qd_settings.METHODS:
        pytest.importorskip("ribs")
    monkeypatch.setitem(ALL_TASKS, "CartPole-v1", replace(SHORT, threshold=8, env_kwargs={"max_episode_steps": 8}))
    monkeypatch.setattr(sb3, "INTERVAL", 500)
    budget = 24_000 if method in ours.SETTINGS else 3000
    record = Run(method, "CartPole-v1", 0, budget).fill_cache()
    last = record["curve"][-1]
    assert budget <= last["steps"] < budget + 8
    assert 1 <= last["distinct"] <= last["solving"] and last["precision"] == 1
    assert record["first"]["steps"] < budget and record["first"]["solving"]


def test_the_control_forgets_the_chain():
    (move,) = ours.SETTINGS["prior"]()["moves"]
    steps = np.array(move.steps)[:, None]
    near, far = (move.propose(np.random.default_rng(0), np.full((1, 2000), at), steps, None)[0] for at in (0.0, 9.0))
    assert np.array_equal(near, far) and (near.mean(), near.std()) == pytest.approx((0, 1), abs=0.1)


def test_recheck_turns_down_a_lucky_elite_and_pays_for_it():
    pytest.importorskip("ribs")
    from benchmarks.compare.qd import Elite, Recheck

    settings = replace(qd_settings.TUNED["CartPole-v1"]["cma-mae"], recheck=4)
    player = Player([SHORT.make()], Network(SHORT.make(), 0, 0, 1), settings.describe, lambda steps: None, 0)
    good = np.array([[0, 0.1], [0, 0.3], [0, 3], [0, 1], [0, 0]]).ravel()
    player.play(good[None], 1)
    recheck = Recheck(settings, 18, player)
    for cell, weights in enumerate((-good, good)):
        recheck.offer(cell, Elite(20, np.zeros(2), weights))
    recheck.spend()
    assert [policy.weights.tolist() for policy in recheck.policies] == [good.tolist()]
    assert 4 * 20 < recheck.steps == player.steps - 20 < 5 * 20


def test_every_task_has_settings_that_fit_it():
    for name, task in ALL_TASKS.items():
        env = task.make()
        path = np.array([env.reset(seed=seed)[0] for seed in range(2)])
        for settings in qd_settings.TUNED[name].values():
            Network(env, settings.hidden, settings.centre, task.scale or 1.0)
            assert len(settings.describe(path)) >= 2 and settings.floor < task.threshold
            assert settings.recheck or (task.n_episodes == 1 and not task.exact)


def test_cache_is_shared_out_and_follows_the_source(monkeypatch):
    monkeypatch.setattr(Run, "measure", lambda run: {"curve": [], "first": None})
    cameo, ppo = Run("cameo", "CartPole-v1", 0, 10), Run("ppo", "CartPole-v1", 0, 10)
    with FileLock(cameo.path.with_suffix(".lock")):
        assert cameo.fill_cache() is None and ppo.fill_cache()
    cameo.path.with_suffix(".lock").touch()  # as a killed process leaves it
    assert cameo.fill_cache() and cameo.fill_cache() is None
    monkeypatch.setattr(runs, "SOURCE", "edited")
    assert report.gather(runs.cached(), "CartPole-v1", [0], 10)[0].name == "CAMEO (outdated)"
    assert cameo.fill_cache() and ppo.fill_cache() is None
    assert json.loads(cameo.path.read_text())["version"] == "edited"


def test_report(tmp_path, capsys):
    for seed, distinct in enumerate((100, 200, 400)):
        store("cameo", seed, distinct)
    store("cma-mae", 0, 100, precision=0.9)
    store("map-elites", 0, 50)
    store("map-elites", 1, 999, budget=500)
    store("ppo", 0, 4, budget=200)
    main(["--report", "--plot", str(tmp_path / "plot.png")])
    text = capsys.readouterr().out
    assert "| CartPole-v1 | CAMEO, 3 x 1,000 steps | 200 (100 to 400) | 1.00 |" in text
    assert "| 50 (MAP-Elites, 1 x 1,000 steps) | 4.00 | 100 (CMA-MAE, 1 x 1,000 steps) | 2.00 |" in text
    assert "| CartPole-v1 | 2.5 (1.2 to 5.0) | 5.0 (CMA-MAE, 1 x 1,000 steps) | 0.50 |" in text
    assert "| PPO | 1 | 200 | 4 | 4 | 4 | 1.00 | 2 | 2 | never | 100 | 1.0 | 40 (20 to 80) |" in text
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match="No run"):
        main(["--report", "--holdout"])


def test_the_race_gives_the_cost_of_ten_or_says_that_there_are_fewer(capsys):
    pytest.importorskip("ribs")
    from benchmarks import race

    race.main(["CliffWalking-v1-100", "--steps", "100"])
    assert [line.split(": ")[1] for line in capsys.readouterr().out.splitlines()] == ["fewer than ten"] * 2
    assert 0 < race.cma_mae(race.TASKS["CliffWalking-v1-100"], 0, 3_000_000).steps <= 3_000_000
