from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.holdout import HOLDOUT, SLALOM, SPARE
from benchmarks.scoring import run_episodes, score
from sb3_cameo.analysis.oracle import TabularOracle
from tests.test_scoring import Rule

SMALL = {
    task.name: replace(task, n_episodes=8) for task in (*HOLDOUT.values(), *SPARE.values(), SLALOM) if not task.exact
}


def each(act):
    return Rule(lambda batch: np.array([act(obs) for obs in batch]))


@pytest.mark.parametrize("name", SMALL)
def test_the_reference_solves_in_every_way_and_doing_nothing_does_not(name):
    task = SMALL[name]
    env, n = task.make().unwrapped, task.n_ways or 1
    references = [each(partial(env.reference, way=way)) for way in range(n)]
    result = score([*references, each(lambda obs: env.idle)], task)
    assert result.solves == (True,) * n + (False,)
    assert (result.distinct, result.ways) == (n, task.n_ways or 0)
    assert all(env.observation_space.contains(obs) for obs in run_episodes(references[0], task).observations[:, 0])


@pytest.mark.parametrize("task", [HOLDOUT["Taxi-v4"], SPARE["Crate"]], ids=lambda task: task.name)
def test_an_exact_threshold_is_a_little_below_its_optimum(task):
    oracle = TabularOracle(task.make())
    assert oracle.optimal_value - 1.5 < task.threshold < oracle.optimal_value
    assert score([Rule(oracle.optimal_policy[0].take), Rule(np.zeros_like)], task).solves == (True, False)


@pytest.mark.parametrize("way", range(8))
def test_a_slalom_is_named_by_its_sides_and_its_mirror_image_fails(way):
    task = SMALL["Slalom"]
    env = task.make().unwrapped
    episodes = run_episodes(each(partial(env.reference, way=way)), task)
    path = episodes.observations[: episodes.lengths[0] + 1, 0]
    assert env.way(path) == way
    assert env.way(path * [-1, 1]) is None and env.way(path[:-1]) is None
