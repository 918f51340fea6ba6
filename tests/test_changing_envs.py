"""When the env changes, what is returned holds on the env as it now is."""

import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_cameo import CAMEO
from sb3_cameo.emitters import AdaptiveChains
from tests.envs import LENGTH, Cue, set_size, solves_cue
from tests.lines import Line, check_records

BUDGET, TARGET = 24_000, -10


class Course(Line):
    """A longer ``Line``, whose goal can be moved."""

    def __init__(self, goal=1.0):
        super().__init__()
        self.goal = goal

    def set_goal(self, goal):
        self.goal = goal

    def step(self, action):
        observation = super().step(action)[0]
        return observation, -abs(self.x - self.goal), False, self.time == 20, {}


@pytest.mark.parametrize(("method", "name"), [("env_method", "set_goal"), ("set_attr", "goal")])
def test_a_goal_that_moves_between_calls(method, name):
    model = CAMEO("MlpPolicy", env := DummyVecEnv([Course]), target_return=TARGET, seed=0).learn(BUDGET)
    check_records(model, Course())
    getattr(env, method)(name, -1.0)
    check_records(model.learn(BUDGET, reset_num_timesteps=False), Course(-1.0))


def test_a_goal_that_moves_during_a_call():
    def move(*_):
        if model.num_timesteps == BUDGET:
            env.set_goal(-1.0)
        return True

    model = CAMEO("MlpPolicy", env := Course(), target_return=TARGET, seed=0)
    check_records(model.learn(2 * BUDGET, move), Course(-1.0))


class Seasons(Cue):
    """Episodes come in a fixed order: 1,500 in which any action pays, then 1,500 of ``Cue``, and so on."""

    # Where nothing has yet gone wrong, a test takes about 600 episodes.
    STRETCH, n_episodes = 1500, -1

    def reset(self, **kwargs):
        self.n_episodes += 1
        return super().reset(**kwargs)

    def pay(self, action):
        return super().pay(action) if self.n_episodes // self.STRETCH % 2 else 1.0


@pytest.mark.parametrize("seed", range(3))
def test_policies_that_passed_in_an_easy_stretch_leave_in_a_hard_one(seed):
    model = CAMEO("MlpPolicy", Seasons(), target_return=LENGTH - 1, emitters=[AdaptiveChains], seed=seed)
    stretch, hard_sets = Seasons.STRETCH * LENGTH, []
    # Any policy passes here, and three in four would fail in the next stretch.
    assert model.learn(stretch).sample_policies()
    for _ in range(2):
        model.learn(stretch, reset_num_timesteps=False)
        hard_sets.append(model.sample_policies() if set_size(model) else [])
        model.learn(stretch, reset_num_timesteps=False)
    assert any(hard_sets) and all(solves_cue(policy) for policies in hard_sets for policy in policies)
