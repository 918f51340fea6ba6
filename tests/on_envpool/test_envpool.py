"""EnvPool, which is too large to install for the other tests."""

import pytest

from sb3_cameo import CAMEO
from sb3_cameo.rollouts.cutting import can_reset_one
from sb3_cameo.rollouts.envs import as_vec_env, reward_threshold, time_limit
from tests.test_vector_envs import check_cartpole

envpool = pytest.importorskip("envpool")
pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


def pool(env_id, n_envs=4, **kwargs):
    return envpool.make(env_id, "gymnasium", num_envs=n_envs, num_threads=1, **kwargs)


@pytest.mark.parametrize("cap", [None, 30])
def test_cartpole_gives_whole_episodes(cap):
    check_cartpole(pool("CartPole-v1", 32), cap)


def test_envpool_resets_single_envs():
    env = as_vec_env(pool("CliffWalking-v0"))
    assert (time_limit(env), can_reset_one(env)) == (None, True)
    acrobot = as_vec_env(pool("Acrobot-v1"))
    assert (time_limit(acrobot), reward_threshold(acrobot)) == (500, -100)
    with pytest.raises(ValueError, match="synchronous"):
        as_vec_env(pool("Acrobot-v1", batch_size=2))

    def from_the_start(episode):
        assert episode.observations[0] == 36 and len(episode.rewards) <= 25
        return episode.observations[-1]

    model = CAMEO("MlpPolicy", env, behaviour=from_the_start, max_episode_steps=25, seed=0).learn(3000)
    assert max(info["l"] for info in model.ep_info_buffer) == 25
