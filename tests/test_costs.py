"""Costs of any type, and costs that are misspelt, changed or lost."""

import io
import sys
import zipfile
from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_cameo import CAMEO, CVaR
from sb3_cameo.analysis import profile
from sb3_cameo.rollouts.envs import as_vec_env
from tests.envs import learn_until, set_size
from tests.lines import STEPS, Line, fill
from tests.test_rollouts import run
from tests.test_saving import load, to_bytes


class Toll(Line):
    def __init__(self, toll):
        super().__init__()
        self.toll = toll

    def step(self, action):
        return *super().step(action)[:4], {"toll": self.toll, "is_success": self.toll}


class Pump:
    def __init__(self, price):
        self.price = price

    def __call__(self, info):
        return self.price * info["fuel"]


class Cautious(CVaR):
    pass


def fuel(info, price=1):
    return price * info["fuel"]


def with_global(price):
    return eval("lambda info: PRICE * info['fuel']", {"PRICE": price})


def costs(model):
    return {record.mean_cost for record in learn_until(model, set_size, chunk=300).records()}


@pytest.mark.parametrize("cost", ["toll", lambda info: info["toll"]], ids=["key", "function"])
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize(
    "tolls",
    [(0, 0.5), (True, np.uint8(200)), (1, np.array([0.25, 0.5])), (np.array([1]), th.tensor(0.5)), (np.True_, 2)],
)
def test_info_values_of_any_numeric_type_and_shape(tolls, mode, cost):
    makers = [partial(Toll, toll) for toll in tolls]
    env = DummyVecEnv(makers) if mode is None else as_vec_env(SyncVectorEnv(makers, autoreset_mode=mode))
    found = {(episode.cost, episode.success) for episode in run(env, [0] * 4, cost=cost)[0]}
    assert found == {(STEPS * values.sum(), values.mean()) for values in (np.asarray(toll, float) for toll in tolls)}


def test_one_env_sums_small_integers_without_overflow():
    assert run(as_vec_env(Toll(np.uint8([200, 100]))), [0], cost="toll")[0][0].cost == 300 * STEPS


@pytest.mark.parametrize("value", [None, "high"])
def test_a_cost_that_is_no_number_is_named(value):
    with pytest.raises(ValueError, match="cost must be a number"):
        CAMEO("MlpPolicy", Line(), cost=lambda _: value).learn(10)


@pytest.mark.parametrize("make", [Line, lambda: SyncVectorEnv([Line] * 2)])
def test_a_key_that_is_never_seen_gives_an_unknown_cost(make):
    with pytest.warns(UserWarning, match="'feul'"):
        model = fill(make(), cost="feul")
    with pytest.warns(UserWarning, match="'feul'"):
        records = [*model.records(), *load(to_bytes(model)).records(), *profile(model, make(), 2, cost="feul")]
    assert all(np.isnan(record.mean_cost) for record in records)
    assert costs(load(to_bytes(model), make(), cost="fuel")) == {STEPS}


@pytest.mark.parametrize(
    "priced",
    [
        lambda price: lambda info: price * info["fuel"],
        lambda price: lambda info, price=price: price * info["fuel"],
        lambda price: partial(fuel, price=price),
        Pump,
        lambda price: Pump(price).__call__,
        with_global,
    ],
    ids=["closure", "default", "partial", "object", "method", "global"],
)
def test_a_cost_is_new_if_any_value_in_it_is(priced):
    saved = to_bytes(model := fill(Line(), cost=priced(1)))
    assert set_size(load(saved, cost=priced(1))) == set_size(model)
    assert set_size(load(saved, custom_objects={"cost": priced(5)})) == 0
    assert costs(load(saved, Line(), cost=priced(5))) == {5 * STEPS}


def test_a_lost_cost_stops_learning_until_it_is_supplied(monkeypatch):
    saved = to_bytes(model := fill(Line(), cost=fuel))
    monkeypatch.delattr(sys.modules[__name__], "fuel")
    with pytest.warns(UserWarning, match="cost could not be loaded"):
        loaded = load(saved, Line())
    assert set_size(loaded) == set_size(model)
    with pytest.raises(ValueError, match="cost could not be loaded"):
        loaded.learn(10)
    supplied = load(saved, Line(), custom_objects={"cost": Pump(1)})
    assert set_size(supplied) == set_size(model) and costs(supplied) == {STEPS}


def test_a_lost_utility_is_not_replaced_by_the_default(monkeypatch):
    saved = to_bytes(CAMEO("MlpPolicy", Line(), utility=Cautious()))
    monkeypatch.delattr(sys.modules[__name__], "Cautious")
    with pytest.raises(ValueError, match="utility could not be loaded"):
        load(saved)


def test_bytecode_from_another_python_is_not_run():
    saved = to_bytes(CAMEO("MlpPolicy", Line(), cost=lambda info: info["fuel"]))
    with zipfile.ZipFile(io.BytesIO(saved)) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, "- Python: 3.11.7" if name == "system_info.txt" else old.read(name))
    with pytest.warns(UserWarning, match="another version of Python"):
        load(file.getvalue())
