"""Named keys of ``info``, reduced over each episode, on every runner."""

from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from sb3_cameo import CAMEO, MlpPolicy
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import Ending, Job, horizon
from sb3_cameo.rollouts.engine import runner_for
from sb3_cameo.rollouts.envs import as_vec_env
from sb3_cameo.rollouts.horizon import Horizon
from tests.test_rollouts import Counter, Opaque

HOWS = ("sum", "mean", "last", "max")
MEASURED = tuple((key, how) for key in ("wave", "never") for how in HOWS)
#: Ways to run a function that makes one env.
SETUPS = {
    "plain": lambda make: make(),
    "VecEnv": lambda make: DummyVecEnv([make] * 3),
    "own VecEnv": lambda make: Opaque([make] * 2),
    "wrapped vector env": lambda make: VecMonitor(as_vec_env(SyncVectorEnv([make] * 3))),
} | {mode.name: lambda make, mode=mode: SyncVectorEnv([make] * 3, autoreset_mode=mode) for mode in AutoresetMode}


class Waves(Counter):
    """Gives a key at even steps only, and at a reset, which is no step."""

    def __init__(self, lengths=(1, -75, np.inf), wave=np.sin):
        super().__init__(lengths)
        self.wave = wave

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {"wave": 1000}

    def step(self, action):
        *result, info = super().step(action)
        return *result, info | ({} if self.time % 2 else {"wave": self.wave(self.time)})


def run(env, actions, measured=MEASURED, cap=90):
    env = as_vec_env(env)
    actor = Actor(MlpPolicy(env.observation_space, env.action_space, net_arch=[]))
    runner = runner_for(env, env.reset(), actor, Horizon(cap), "toll", measured)
    jobs = [Job(0, np.float32([0, 0, 0, *np.eye(3)[action]])) for action in actions]
    return [episode for finished in runner.run(jobs) for episode in finished], runner


def check(episodes):
    assert episodes
    for episode in episodes:
        values = np.sin(np.arange(2, len(episode.rewards) + 1, 2))
        none = [0, np.nan, np.nan, np.nan]
        expected = [values.sum(), values.mean(), values[-1], values.max()] if len(values) else none
        np.testing.assert_allclose(episode.measures, np.array(expected + none), atol=1e-12, strict=True)


@pytest.mark.parametrize("setup", SETUPS)
def test_each_measure_covers_just_the_steps_that_gave_its_key(setup):
    episodes, runner = run(SETUPS[setup](Waves), [0, 1, 2, 2, 0, 0, 1, 0, 1])
    check(episodes)
    assert {len(episode.rewards) for episode in episodes} == {1, 75, 90}
    assert runner.missing_keys == {"never"} and not runner.cost_missing


@pytest.mark.parametrize("setup", ["plain", "VecEnv"])
def test_without_measures_the_field_is_empty(setup):
    (episode,), runner = run(SETUPS[setup](Waves), [1], ())
    assert episode.measures.shape == (0,) and not runner.missing_keys


@pytest.mark.parametrize("setup", ["plain", "VecEnv"])
def test_an_episode_trimmed_to_a_new_cap_is_measured_up_to_the_cap(setup, monkeypatch):
    monkeypatch.setattr(horizon, "PROBE_STEPS", 60)
    monkeypatch.setattr(horizon, "DEFAULT_CAP", 21)
    episodes, _ = run(SETUPS[setup](Waves), [2, 2], cap=None)
    check(episodes)
    assert {(len(episode.rewards), episode.ending) for episode in episodes} == {(21, Ending.CAPPED)}


def test_workers_measure_and_say_which_keys_are_missing(inline):
    model = CAMEO("MlpPolicy", lambda: Waves([5, 8, 8]), n_workers=2, max_episode_steps=9, seed=0)
    model._search.settings.measured = MEASURED
    runner, blank = model._new_runner(), np.zeros(model._search.actor.n_weights, np.float32)
    check([episode for batch in runner.run([Job(0, blank)] * 6) for episode in batch])
    assert runner.missing_keys == {"never"}
    model.close()


@pytest.mark.parametrize(
    ("value", "how", "message"),
    [
        (np.nan, "sum", r"info\['wave'\] was NaN"),
        (np.inf, "last", r"info\['wave'\] was NaN or infinite"),
        ("high", "mean", r"info\['wave'\] must be a number"),
        (1, "median", "A measure is a key of info and one of"),
    ],
)
def test_a_bad_measure_is_named(value, how, message):
    with pytest.raises(ValueError, match=message):
        run(partial(Waves, wave=lambda _: value), [1], [("wave", how)])
