from dataclasses import replace

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

from sb3_cameo import Record, Records
from sb3_cameo.analysis import plots

GRID = "sb3_cameo/Gridworld-v0"


class Walker:
    def __init__(self, moves):
        self.actions = np.zeros(64, int)
        self.actions[list(moves)] = list(moves.values())

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return self.actions[observation], None


class Push:
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return np.ones(len(observation), int), None


SOLVER, FALLER = Walker({0: 1, 1: 1, 2: 2, 6: 2, 10: 2, 14: 1}), Walker({0: 1, 1: 2})


def record(returns, behaviour=(0, 0, 0), name=""):
    outcomes = np.column_stack(np.broadcast_arrays(np.array(returns, float), 0, 1, np.nan, 0))
    return Record.from_outcomes(outcomes, np.array(behaviour, float), name)


RECORDS = Records([record([0, 10], (0, 0, 0), "bold"), record([2, 2], (4, 0, 0)), record([-1, 3], (1, 0, 0))])


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_pareto_front():
    assert plots.pareto_front([3, 1, 2, 1, 4, 3], [5, 1, 1, 2, 5, 4]).tolist() == [3, 0]


@pytest.mark.parametrize("risk, front", [("std", [[0, 2], [np.sqrt(50), 5]]), ("cvar", [[2, 2], [0, 5]])])
def test_risk_against_return(risk, front):
    ax = plots.plot_risk_return(RECORDS, risk)
    (line,) = [line for line in ax.lines if line.get_label() == "Pareto front"]
    assert line.get_xydata() == pytest.approx(np.array(front))
    assert ax.xaxis_inverted() == (risk == "cvar")
    assert "bold" in [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("risk", ["cost", "wear"])
def test_a_cost_has_intervals_on_both_axes_and_its_limit(risk):
    values = np.random.default_rng(0).exponential(size=(50, 6))
    item = Record.from_outcomes(values, np.zeros(1), measured=["wear"])
    ax = plots.plot_risk_return([item], risk, limit=9)
    (upright,), (flat,) = (lines.get_segments() for lines in ax.collections[:2])
    assert upright[:, 1].tolist() == [item.mean_low, item.mean_high]
    assert tuple(flat[:, 0]) == ((item.cost_low, item.cost_high) if risk == "cost" else item.measure_intervals[risk])
    assert ax.lines[0].get_xdata() == [9, 9] and ax.get_xlim()[1] > 9


def test_policies_at_one_point_share_a_label():
    ax = plots.plot_risk_return([record([1, 3], name="$x$"), record([1, 3]), record([0, 9])])
    assert [text.get_text() for text in ax.texts] == [r"\$x\$ and 1 more", "2"]


def test_each_return_lies_under_its_policys_histogram():
    ax = plots.plot_returns(RECORDS)
    for patch, item in zip(ax.patches, RECORDS, strict=True):
        values, edges, baseline = patch.get_data()
        assert set(np.flatnonzero(values > baseline)) == set(np.digitize(item.returns, edges) - 1)


def test_the_map_keeps_distances_and_the_matrix_orders_them():
    x = plots.plot_behaviours(RECORDS).collections[0].get_offsets()[:, 0]
    assert np.abs(x - x[0]).tolist() == pytest.approx([0, 4, 1])
    ax = plots.plot_similarity(RECORDS)
    row = [label.get_text() for label in ax.get_yticklabels()].index("bold")
    assert sorted(ax.images[0].get_array()[row]) == pytest.approx([0, 0.75, 1])
    assert row != 1


def test_the_ends_of_the_map_say_what_they_do():
    far = replace(RECORDS[1], description="x (m) higher (4 against 0.5); y lower (0 against 1)")
    assert "1: x (m) higher" in [text.get_text() for text in plots.plot_behaviours([RECORDS[0], far, RECORDS[2]]).texts]


def test_large_sets_are_drawn_as_images_of_bounded_size():
    records = [record([0, 0, 0, index % 7], (index, 0, 0)) for index in range(1500)]
    matrix = plots.plot_similarity(records).images[0].get_array()
    assert matrix.shape == (1000, 1000) and matrix[0, -1] == 0 and matrix[0, 500] == pytest.approx(0.5, abs=0.01)
    rows = plots.plot_returns(records).images[0].get_array()
    assert (rows > 0).sum(1).tolist() == [1 + bool(index % 7) for index in range(1500)]


@pytest.mark.parametrize("plot", ["risk_return", "returns", "behaviours", "similarity"])
@pytest.mark.parametrize("records", [[record([0, 0])], [record([1, 1], [2])] * 30])
def test_degenerate_records_draw_on_the_axes_given(plot, records):
    figure, ax = plt.subplots(figsize=(3, 2))
    assert getattr(plots, f"plot_{plot}")(records, ax=ax) is ax
    figure.draw_without_rendering()
    assert ax.has_data() and len(plt.get_fignums()) == 1


def test_routes():
    ax = plots.plot_routes({"solver": SOLVER, "faller": FALLER}, GRID, n_bold=1)
    assert ax.lines[0].get_xydata().round().tolist() == [[0, 0], [1, 0], [2, 0], [2, 1], [2, 2], [2, 3], [3, 3]]
    assert ax.collections[0].get_segments()[0].round().tolist() == [[0, 0], [1, 0], [1, 1]]
    assert [text.get_text() for text in ax.get_legend().texts] == ["solver: return 5", "1 more"]


def test_visitation():
    ax = plots.plot_visitation([SOLVER, FALLER], GRID, 3)
    shares = {tuple(np.round(text.get_position())): text.get_text() for text in ax.texts if "%" in text.get_text()}
    assert (shares[1, 0], shares[1, 1], shares[3, 3], len(shares)) == ("100%", "50%", "50%", 8)


@pytest.mark.parametrize(
    "env, layout, n_pits", [("FrozenLake-v1", None, 4), ("CliffWalking-v1", None, 10), (GRID, "SX...... .......G", 1)]
)
def test_other_grids(env, layout, n_pits):
    ax = plots.plot_routes(FALLER, env, layout=layout, max_episode_steps=5)
    assert sum(not text.get_text().isalpha() for text in ax.texts) == n_pits


def test_trajectories():
    time, position = plots.plot_trajectories(Push(), "CartPole-v1", seed=0).lines[0].get_data()
    assert time.tolist() == list(range(len(time))) and position[-1] > position[0]
    x, angle = plots.plot_trajectories(Push(), "CartPole-v1", (0, 2), seed=0).lines[0].get_data()
    assert np.array_equal(x, position) and angle[-1] < -0.2


def test_a_position_draws_routes_on_any_env():
    ax = plots.plot_routes(Push(), "CartPole-v1", position=lambda env: env.state[::2], seed=0)
    seen = plots.plot_trajectories(Push(), "CartPole-v1", (0, 2), seed=0).lines[0].get_xydata()
    assert ax.lines[0].get_xydata() == pytest.approx(seen, abs=1e-6)
    blind = gym.wrappers.TransformObservation(gym.make(GRID), lambda state: state, gym.spaces.Discrete(64))
    ax = plots.plot_visitation(FALLER, blind, position=lambda env: divmod(env.s, 4)[::-1])
    assert sum(text.get_text() == "100%" for text in ax.texts) == 3


def test_the_legend_of_trajectories_stays_within_its_own_column():
    figure, (ax, _) = plt.subplots(1, 2, figsize=(9, 4))
    named = {f"_a long name, number {index}": Push() for index in range(9)}
    plots.plot_trajectories(named, "CartPole-v1", ax=ax, observation_names=["x", "v", "a", "w"])
    figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x0 <= box.x0 < box.x1 <= ax.bbox.x1 and box.y1 < ax.xaxis.label.get_window_extent().y0
    assert len(ax.get_legend().texts) == 9 and ax.get_ylabel() == "x"


def test_training_curves(tmp_path):
    (tmp_path / "progress.csv").write_text("time/total_timesteps,a,b\n10,1,\n20,,5\n30,3,\n")
    assert plots.plot_training({"run": tmp_path}, "a").lines[0].get_xydata().tolist() == [[10, 1], [30, 3]]
    with pytest.raises(ValueError, match=r"no values of 'c'.*'a', 'b'"):
        plots.plot_training(tmp_path / "progress.csv", "c")


def test_the_animation_ends_on_each_policys_last_step(tmp_path):
    animation = plots.animate({"solver": SOLVER, "faller": FALLER}, GRID, tmp_path / "both.gif", fps=1)
    assert Image.open(tmp_path / "both.gif").n_frames == 7
    captions = [ax.get_title("right") for ax in animation._fig.axes]
    assert captions == ["step 6, return 5", "step 2, return -11"]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: plots.plot_returns([]), "records"),
        (lambda: plots.plot_behaviours([SOLVER]), "records"),
        (lambda: plots.plot_similarity([record([1]), record([1], [0])]), "different kinds"),
        (lambda: plots.plot_risk_return(RECORDS, "variance"), "risk must be"),
        (lambda: plots.plot_risk_return(RECORDS, "failure"), "is_success"),
        (lambda: plots.plot_routes(Push(), "CartPole-v1"), "needs a grid"),
        (lambda: plots.plot_risk_return(RECORDS, "cost", limit="low"), "limit"),
        (lambda: plots.plot_routes(Push(), "CartPole-v1", position=lambda env: env.state), "two finite"),
        (lambda: plots.plot_routes(SOLVER, GRID, position=lambda env: (env.s, 0)), "no .column, row."),
        (lambda: plots.plot_visitation(Push(), "CartPole-v1", position=len), "needs a grid"),
        (lambda: plots.plot_visitation(SOLVER, GRID, layout=["S.", "G"]), "equal length"),
        (lambda: plots.plot_trajectories(Push(), "CartPole-v1", 4), "from 0 to 3"),
        (lambda: plots.animate(SOLVER, gym.make(GRID)), "rgb_array"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()
