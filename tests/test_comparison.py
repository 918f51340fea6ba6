import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_cameo.analysis import compare

NAMES = {"observation_names": ["wind", "heat"], "action_names": ["sail", "row"]}


class Weather(gym.Env):
    """Luck decides most of the return. Rowing adds a little, and takes effort."""

    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)

    def __init__(self, seedable=True):
        self.seedable = seedable

    def observe(self):
        return np.array([self.np_random.uniform(-1, 1), self.heat], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seedable else None)
        self.time, self.heat = 0, 0.0
        return self.observe(), {}

    def step(self, action):
        self.time, self.heat = self.time + 1, self.heat + 0.1 * action
        reward = 10 * self.np_random.normal() + 0.1 * action
        return self.observe(), reward, self.time == 10, False, {"effort": 2 * action, "cost": 1}


class RowsAbove:
    def __init__(self, wind):
        self.wind = wind

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return (observation[:, 0] > self.wind).astype(int), None


ROWER, SAILOR = RowsAbove(0.5), RowsAbove(2)


@pytest.fixture(scope="module")
def found():
    return compare(ROWER, SAILOR, Weather(), seed=7, cost="effort", measures=["cost"], **NAMES)


def test_pairing_shows_a_gap_far_smaller_than_the_noise(found):
    (_, low, high), cost = found.gaps["return"], found.gaps["cost"]
    assert 0.1 < low < 0.25 < high < 0.4 and found.records[0].std_return > 20
    assert cost.low < 5 < cost.high and found.gaps["info['cost']"] == (0, 0, 0)
    assert "higher for a" in found.sentences()[1] and "same starts" in found.sentences()[0]


def test_only_real_differences_are_named(found):
    assert {each.trait.subject for each in found.differences} == {"cost", "heat", "row", "sail"}
    (rowing,) = (each for each in found.differences if each.trait.subject == "row")
    assert str(rowing).startswith("row more often") and rowing.value == pytest.approx(0.25, abs=0.05)


def test_where_the_actions_disagree(found):
    assert found.disagreement.low < 0.25 < found.disagreement.high
    words, cut = found.place.condition.rsplit(" ", 1)
    assert words == "where wind is above" and float(cut) == pytest.approx(0.5, abs=0.1)
    assert found.place.share > 0.85 and found.place.elsewhere < 0.06
    assert str(found.place.action).startswith("row more often")


def test_the_furthest_episode_can_be_run_again_from_its_seed(found):
    env, (episode, _) = Weather(), found.furthest.episodes
    seen = [env.reset(seed=found.furthest.seed)[0], *(env.step(action)[0] for action in episode.actions)]
    assert np.allclose(seen, episode.observations)
    assert found.furthest.step == episode.actions.argmax() and found.furthest.coordinate == 1
    assert episode.actions.sum() >= 4


def test_several_envs_run_the_same_seeds(found):
    wide = compare(ROWER, SAILOR, DummyVecEnv([Weather] * 3), seed=7)
    assert wide.records[0].returns == pytest.approx(found.records[0].returns, abs=1e-3)
    assert wide.furthest.seed == found.furthest.seed and "cost" not in wide.gaps


@pytest.mark.parametrize(
    "make",
    [
        lambda: PPO("MlpPolicy", Weather(), seed=0),
        lambda: RecurrentPPO("MlpLstmPolicy", Weather(), seed=0, policy_kwargs={"lstm_hidden_size": 8}),
    ],
)
def test_a_model_does_not_differ_from_itself(make):
    same = compare(model := make(), model, Weather(), 8, seed=0)
    assert same.gaps == {"return": (0, 0, 0)} and same.disagreement == (0, 0, 0)
    assert not (same.differences or same.place or same.furthest) and "agreed at every step" in str(same)


def test_a_forbidden_action_is_no_disagreement():
    class Calm(Weather):
        def action_masks(self):
            return [True, False]

    a, b = (PPO("MlpPolicy", Weather(), seed=seed) for seed in (0, 1))
    a.policy.action_net.bias.data[1] = b.policy.action_net.bias.data[0] = 9
    assert compare(a, b, Calm(), 2).disagreement.mean == 0
    assert compare(a, b, Calm(), 2, action_masks=False).disagreement.mean == 1


def test_an_env_that_ignores_seeds_is_not_called_paired():
    unpaired = compare(ROWER, SAILOR, Weather(seedable=False), 8)
    assert not unpaired.same_starts and unpaired.furthest is None and "starts differed" in str(unpaired)


def test_one_episode_is_refused():
    with pytest.raises(ValueError, match="n_episodes"):
        compare(ROWER, SAILOR, Weather(), 1)
