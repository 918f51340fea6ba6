import gymnasium as gym
import pytest

from benchmarks import speed
from sb3_cameo import CAMEO


def test_a_row_brings_the_one_that_it_is_compared_with(capsys, monkeypatch):
    monkeypatch.setattr(speed, "QUICK_SHARE", 0.003)
    speed.main(["--quick", "--only", "native"])
    dummy, native, longer = (line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:])
    rate, bare = (float(cell.replace(",", "")) for cell in (native[1], dummy[2]))
    assert native[3] == longer[3] == "bare cartpole-dummy-64"
    assert float(native[4]) == pytest.approx(rate / bare, abs=0.01)


def test_bare_stepping_replays_the_policys_own_episodes():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"), 1000)
    actions, n_steps = speed.record(CAMEO("MlpPolicy", gym.make("CartPole-v1"), seed=0), env, 1100, 0)
    played = list(env.length_queue)
    env.length_queue.clear()
    speed.replay(env, actions, 0)
    assert n_steps == 1100 and len(played) > 1 and list(env.length_queue) == played
