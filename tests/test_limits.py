import gc
import tracemalloc

import pytest

from sb3_cameo import CAMEO
from sb3_cameo.rollouts import envs
from sb3_cameo.search import search
from tests.envs import Cue, set_size
from tests.lines import Line, fill


def test_too_many_weights_are_refused_with_what_to_lower():
    with pytest.raises(ValueError, match=r"exceed the limit .* Lower n_chains, or net_arch"):
        CAMEO("MlpPolicy", Cue(), n_chains=1000, policy_kwargs={"net_arch": [256, 256]})


def test_the_set_stops_growing_at_its_limit(monkeypatch):
    monkeypatch.setattr(search, "MAX_POLICIES", 3)
    assert set_size(fill(Line(), n=3).learn(5000)) == 3


def test_our_monitor_forgets_old_episodes(monkeypatch):
    monkeypatch.setattr(envs, "MONITOR_HISTORY", 50)
    model = CAMEO("MlpPolicy", Cue(length=1), seed=0).learn(1000)
    assert 50 <= len(model.env.env_method("get_episode_rewards")[0]) <= 100
    assert model.env.env_method("get_total_steps") == [1000]


def test_learning_holds_little_memory():
    model, held = CAMEO("MlpPolicy", Cue(length=100), seed=0).learn(5000), []
    tracemalloc.start()
    try:
        for _ in range(2):
            model.learn(10_000, reset_num_timesteps=False)
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    # A coarse guard, at 50 bytes a step, after a call in which the fixed buffers are replaced.
    assert held[0] < 2_000_000 and held[1] - held[0] < 500_000
