import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
# For each example: the arguments of a short run, and its picture.
RUNS = {
    "quickstart": ({"total_timesteps": 120_000}, "cliff_routes.png"),
    "safe_or_fast": (
        {"total_timesteps": 20_000, "n_episodes": 50, "layout": ("...", "...", "SXG")},
        "safe_or_fast.png",
    ),
    "changed_dynamics": ({"total_timesteps": 30_000, "n_episodes": 2}, "changed_dynamics.png"),
    "own_env": ({"total_timesteps": 60_000}, "own_env.png"),
    "battery": ({"total_timesteps": 25_000, "target_return": 10}, "battery.png"),
    "beside_ppo_and_dqn": ({"total_timesteps": 2048, "n_episodes": 2}, "beside_ppo_and_dqn.png"),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_an_example_prints_a_table_and_saves_a_picture(name, tmp_path, monkeypatch, capsys):
    arguments, picture = RUNS[name]
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](**arguments)
    plt.close("all")
    assert "CVaR 10%" in capsys.readouterr().out
    assert plt.imread(picture).std() > 0.05
