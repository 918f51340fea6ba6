import time

import pytest
import ray

from sb3_cameo import CAMEO
from tests.envs import LENGTH, Cue, learn_until, set_size, solves_cue, weights
from tests.workers import Tally, check_learning_and_faults, running, steps_taken


def test_actors_learn_and_survive_faults(tmp_path):
    check_learning_and_faults(tmp_path, patience=60)


def test_both_nodes_work_and_give_what_processes_give(tmp_path):
    def make_env():
        if ray.is_initialized():
            (tmp_path / f"{ray.get_runtime_context().get_node_id()}.node").touch()
        return Tally(tmp_path)

    def new_model():
        return CAMEO("MlpPolicy", make_env, n_workers=2, target_return=LENGTH - 0.5, seed=0)

    on_ray = new_model()
    # This process has made an env too.
    next(tmp_path.glob("*.node")).unlink()
    learn_until(on_ray, set_size, 5000)
    assert {path.stem for path in tmp_path.glob("*.node")} == {node["NodeID"] for node in ray.nodes() if node["Alive"]}

    ray.shutdown()
    on_ray.close()
    local = learn_until(new_model(), set_size, 5000)
    local.close()
    assert weights(local) == weights(on_ray) and not ray.is_initialized() and not running(steps_taken(tmp_path), 60)


def test_losing_a_node_loses_no_policy(cluster, add_node):
    model = CAMEO("MlpPolicy", Cue, n_workers=2, target_return=LENGTH - 0.5, seed=0)
    before = learn_until(model, set_size, 2000).num_timesteps
    doomed = list(cluster.worker_nodes)

    def replace_node(*_):
        if doomed:
            cluster.remove_node(doomed.pop(), allow_graceful=False)
            add_node()
        return True

    with pytest.warns(UserWarning, match="A worker died"):
        model.learn(5000, replace_node, reset_num_timesteps=False)
    model.close()
    assert model.num_timesteps == before + 5000 and set_size(model) and all(map(solves_cue, model.sample_policies()))


def test_more_workers_than_cpus_are_refused():
    # Ray goes on counting a killed node until its health checks have failed.
    deadline = time.monotonic() + 120
    while ray.cluster_resources()["CPU"] > 2 and time.monotonic() < deadline:
        time.sleep(0.5)
    with pytest.raises(ValueError, match="the Ray cluster has 2"):
        CAMEO("MlpPolicy", Cue, n_workers=3).learn(100)
