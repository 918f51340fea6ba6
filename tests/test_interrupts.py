import io
import sys
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

import sb3_cameo
from sb3_cameo import CAMEO
from tests.envs import LENGTH, Cue, Faulty, choices, learn_until, set_size, solve, solves_cue, weights

PACKAGE = str(Path(sb3_cameo.__file__).parent)


def interrupt(function, should_raise):
    """Call ``function``, with Ctrl-C at the first line of the package at which ``should_raise``. Tell if it came."""

    def on_line(frame, event, _):
        if event == "line" and should_raise((frame.f_code.co_filename, frame.f_lineno)):
            raise KeyboardInterrupt
        return on_line

    previous = sys.gettrace()
    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.startswith(PACKAGE) else None)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


def at_new_line(seen, skip):
    """True at a line that has not been interrupted before, after passing ``skip`` of them."""
    passed = set()

    def should_raise(line):
        if line not in seen:
            passed.add(line)
            if len(passed) > skip:
                seen.add(line)
                return True
        return False

    return should_raise


def reloaded(model, env):
    model.save(file := io.BytesIO())
    return CAMEO.load(file, env)


def assert_whole(model, known):
    """No policy is lost, none is wrong, and ``predict`` is one of them."""
    if set_size(model):
        policies = model.sample_policies()
        assert all(map(solves_cue, policies)) and set(map(choices, policies)) >= known
        assert model.policy.parameters_to_vector().tobytes() in weights(model)
        return set(map(choices, policies))
    assert not known
    return known


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("kwargs", [{}, {"temperature": 0.5, "n_chains": 4}])
def test_ctrl_c_at_any_line_leaves_a_whole_model(kwargs):
    def make_env():
        return VecMonitor(DummyVecEnv([lambda: Cue(length=None)] * 2))

    model = CAMEO("MlpPolicy", make_env(), target_return=LENGTH - 0.5, max_episode_steps=LENGTH, seed=0, **kwargs)
    rng, seen, known = np.random.default_rng(0), set(), set()
    for attempt in range(120):
        if attempt == 60:
            learn_until(model, set_size)
        interrupt(lambda m=model: m.learn(1000, reset_num_timesteps=False), at_new_line(seen, rng.integers(700)))
        known = assert_whole(model, known)
        if attempt % 6 == 0:
            model = reloaded(model, make_env())
            known = assert_whole(model, known)
    assert len(seen) >= 60
    assert assert_whole(learn_until(model.learn(1000), set_size), known)
    assert {record.mean_length for record in model.records()} == {LENGTH}


def test_ctrl_c_at_any_line_of_a_save_leaves_a_whole_file(tmp_path):
    model, path, seen = solve(), tmp_path / "model.zip", set()
    model.save(path)

    def in_saving(should_raise):
        return lambda line: line[0].endswith("saving.py") and should_raise(line)

    while interrupt(lambda: model.save(path), in_saving(at_new_line(seen, 0))):
        assert weights(CAMEO.load(path)) == weights(model)
    assert len(seen) > 10


def crash(*_):
    raise OSError("the simulator crashed")


FAULTS = {
    "NaN reward": lambda observation, _, *rest: (observation, np.nan, *rest),
    "infinite reward": lambda observation, _, *rest: (observation, -np.inf, *rest),
    "NaN observation": lambda observation, *rest: (observation * np.nan, *rest),
    "infinite observation": lambda observation, *rest: (np.full_like(observation, np.inf), *rest),
    "simulator crashed": crash,
}


@pytest.fixture(scope="module")
def solved():
    return solve()


@pytest.mark.parametrize("at", [LENGTH, 333])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_in_the_env_is_named_and_loses_nothing(solved, cause, at):
    env = Faulty(at, FAULTS[cause])
    model, known = reloaded(solved, env), set(map(choices, solved.sample_policies()))
    with pytest.raises((ValueError, OSError), match=cause):
        model.learn(1000)
    assert model.num_timesteps == (at - 1 if cause == "simulator crashed" else at)
    assert_whole(reloaded(model, None), known)
    assert_whole(model.learn(300, reset_num_timesteps=False), known)
