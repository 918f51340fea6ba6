"""Ids, ways and words."""

import copy
import io
import pickle
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.ways import adjusted_rand
from sb3_cameo import CAMEO, MlpPolicy, load_policy
from sb3_cameo.analysis import profile
from sb3_cameo.describing.glossary import Glossary
from sb3_cameo.describing.traits import Trait
from sb3_cameo.describing.ways import N_LANDMARKS, View, group, route, way_name
from sb3_cameo.describing.words import TraitTable
from sb3_cameo.identity import attach
from tests.lines import Line, fill

RNG = np.random.default_rng


@pytest.fixture(scope="module")
def model():
    return fill(
        VecNormalize(DummyVecEnv([lambda: Line(offset=100)]), norm_reward=False), n=4, observation_names=["place"]
    )


def described(model, select="best"):
    return model.records(select=select), model.sample_policies(select=select)


def test_an_id_stays_with_its_weights_through_saving_learning_and_any_order(model):
    def weights_by_id(model, select):
        return {policy.record.id: policy.parameters_to_vector().tobytes() for policy in described(model, select)[1]}

    before = weights_by_id(model, "best")
    assert len(set(before.values())) == len(before) >= 4 and weights_by_id(model, "diverse") == before
    model.save(file := io.BytesIO())
    later = CAMEO.load(file, DummyVecEnv([lambda: Line(offset=100)])).learn(600, reset_num_timesteps=False)
    after = weights_by_id(later, "safest")
    assert {key: after[key] for key in after if after[key] in before.values()}.items() & before.items()
    assert all((key in before) == (weights in before.values()) for key, weights in after.items())
    assert all(later.get_policy(key).parameters_to_vector().tobytes() == after[key] for key in after)
    with pytest.raises(KeyError, match="nothing"):
        model.get_policy("nothing")


@pytest.mark.parametrize("kind, arguments", [(MlpPolicy, ()), (ActorCriticPolicy, (lambda _: 0.1,))])
def test_a_record_is_saved_with_a_policy_of_any_class(model, tmp_path, kind, arguments):
    policy, record = kind(model.observation_space, model.action_space, *arguments), described(model)[0][1]
    policy.save(tmp_path / "old.pt")
    with pytest.raises(ValueError, match="no record"):
        load_policy(tmp_path / "old.pt")
    twin = copy.deepcopy(attach(policy, record))
    twin.load_from_vector(twin.parameters_to_vector() + 1)
    twin.save(tmp_path / "new.pt")
    load_policy(tmp_path / "new.pt").save(file := io.BytesIO())
    file.seek(0)
    loaded = load_policy(file)
    assert type(loaded) is kind and repr(loaded.record) == repr(record)
    assert np.array_equal(loaded.record.returns, record.returns)
    for each in (loaded, kind.load(tmp_path / "new.pt")):
        assert np.array_equal(each.parameters_to_vector(), twin.parameters_to_vector())


def test_descriptions_are_in_the_envs_own_units_and_hold_on_fresh_episodes(model):
    records, policies = described(model)
    fresh = profile(
        [(policy, model.get_vec_normalize_env()) for policy in pickle.loads(pickle.dumps(policies))],
        Line(offset=100),
        2,
        behaviour=lambda episode: episode.observations[1:].mean(),
    )
    assert fresh.labels() == records.labels()
    places = np.array([record.behaviour[0] for record in fresh])
    claims = [re.search(r"place (\w+) \((\S+) against (\S+)\)", record.description) for record in records]
    assert any(claims)
    for index, claim in enumerate(claims):
        if claim:
            own, others = places[index], np.delete(places, index).mean()
            assert claim[1] == ("higher" if own > others else "lower")
            assert (float(claim[2]), float(claim[3])) == pytest.approx((own, others), abs=0.06)
    assert repr(model.records(1, "best")[0]) == repr(records[0]) and all(record.way for record in records)


def test_a_sampled_policy_keeps_its_record_when_folded_saved_and_loaded(model, tmp_path):
    records, policies = described(model)
    model.fold_normalization(policies[-1]).save(tmp_path / "policy.pt")
    assert repr(MlpPolicy.load(tmp_path / "policy.pt").record) == repr(records[-1])
    MlpPolicy(model.observation_space, model.action_space).save(tmp_path / "bare.pt")
    assert MlpPolicy.load(tmp_path / "bare.pt").record is None


def test_measures_are_in_the_records_and_can_select():
    with pytest.warns(UserWarning, match="fule"):
        measured = fill(Line(), measures={"fuel": "sum", "fule": "sum"})
    measured.save(file := io.BytesIO())
    (record,) = CAMEO.load(file).records(1, lambda record: record.measures["fuel"])
    assert record.measures["fuel"] == 8 and record.measure_intervals["fuel"] == (8, 8)
    assert np.isnan(record.measures["fule"])
    with pytest.raises(ValueError, match=r"measures .* cannot be changed"):
        CAMEO.load(file, measures=["fuel"])


@pytest.mark.parametrize("name", ["measures", "observation_names", "action_names"])
def test_bad_names_are_refused_at_once(name):
    with pytest.raises(ValueError, match=name):
        CAMEO("MlpPolicy", Line(), **{name: "fuel"})


def test_names_come_from_dict_keys_or_from_the_user():
    env = gym.Env()
    env.observation_space = spaces.Dict(arm=spaces.Box(0, 1, (2,)), fuel=spaces.Box(0, 1, ()), gear=spaces.Discrete(2))
    env.action_space = spaces.MultiDiscrete([1, 2], start=[0, 5])
    glossary = Glossary.of(env, {"gear": ["low", "high"]}, ["brake", "steer"])
    assert [column.name for column in glossary.observations] == ["arm[0]", "arm[1]", "fuel", "low", "high"]
    assert [column.name for column in glossary.actions] == ["brake = 0", "steer = 5", "steer = 6"]
    assert glossary.flat_actions(np.array([[0, 6]])).tolist() == [[1, 0, 1]]
    for names, message in (({"leg": ["a"]}, "keys among"), (["a"], "keys among"), ({"arm": "xy"}, "list of 2 names")):
        with pytest.raises(ValueError, match=message):
            Glossary.of(env, names)


@pytest.mark.parametrize("n_episodes", [3, 30])
@pytest.mark.parametrize(
    "draw", [lambda rng, size: rng.exponential(size=size), lambda rng, size: rng.random(size) < 0.1]
)
def test_noise_alone_is_seldom_described(draw, n_episodes):
    traits = [Trait(str(index), "less", "more", "amount") for index in range(20)]
    tables = (TraitTable.of(traits, draw(RNG(seed), (10, n_episodes, 20)) * 1.0) for seed in range(40))
    assert np.mean([bool(found) for table in tables for found in table.contrasts([[i] for i in range(10)])]) < 0.04


def cloud(points, noise=0.0):
    return View(points[:, None], noise)


@pytest.mark.parametrize("n", [5, 10, 40])
@pytest.mark.parametrize("width", [1, 2, 8])
@pytest.mark.parametrize("law", ["uniform", "normal"])
def test_a_continuum_is_seldom_split(law, width, n):
    sets = (getattr(RNG(seed), law)(size=(n, width)) for seed in range(40))
    assert np.mean([group([cloud(points / points.std())]).any() for points in sets]) <= 0.1


@pytest.mark.parametrize("n", [30, 3 * N_LANDMARKS])
def test_separate_clouds_are_found_unless_they_are_within_the_noise(n):
    truth = np.repeat([2, 0, 1], [n // 6, n // 2, n // 3])
    points = np.array([[0, 0], [3, 0], [0, 3]])[truth] + RNG(0).uniform(-0.5, 0.5, (n, 2))
    assert group([cloud(points)]).tolist() == truth.tolist()
    assert not group([cloud(points, noise=1)]).any()


def test_routes_tell_apart_what_means_and_deviations_cannot():
    turns, time = RNG(0).choice([-1, 1], 20), np.linspace(0, 2 * np.pi, 33)
    sizes = RNG(1).uniform(1, 1.4, 20)
    paths = [np.c_[turn * size * np.sin(time), time] for turn, size in zip(turns, sizes, strict=True)]
    moments = cloud(np.array([[*path.mean(0), *path.std(0)] for path in paths]))
    assert not group([moments]).any()
    assert adjusted_rand(turns, group([moments, View(np.array(list(map(route, paths))), 0)])) == 1


def test_way_names_and_the_rand_index():
    assert [way_name(index) for index in (0, 25, 26, 27)] == ["A", "Z", "AA", "AB"]
    assert adjusted_rand([0, 0, 1, 2], [0, 0, 1, 1]) == pytest.approx(4 / 7)
    assert adjusted_rand([0, 0, 0], [0, 0, 1]) == 0
