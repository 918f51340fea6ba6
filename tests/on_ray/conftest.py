"""A real Ray cluster of two nodes, which talks to nothing but this machine's loopback address."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

# Ray reads these on import. Without the first it finds its own address by opening a socket towards a public one.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import ray
from ray.cluster_utils import Cluster

# With the accelerators stated, Ray does not ask a cloud's metadata server about them.
NODE = {"num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1"}


@pytest.fixture(scope="session")
def cluster():
    # A short path, since Ray puts its sockets there.
    home = Path(tempfile.mkdtemp(prefix="ray"))
    # Ray's API server asks the metadata servers which cloud this is, even with usage stats and the dashboard off,
    # unless it finds this file. Nothing here needs that server, so it is not started either.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_TMPDIR", str(home))
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        patch.setattr(ray._private.node.Node, "start_api_server", lambda *args, **kwargs: None)
        nodes = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
        try:
            nodes.add_node(**NODE)
            yield nodes
        finally:
            nodes.shutdown()
            shutil.rmtree(home, ignore_errors=True)


@pytest.fixture(autouse=True)
def connected(cluster):
    ray.init(cluster.address, _node_ip_address="127.0.0.1")
    yield
    ray.shutdown()


@pytest.fixture
def add_node(cluster):
    return lambda: cluster.add_node(**NODE)
