import re
import subprocess
import sys
from pathlib import Path

from sb3_cameo import CAMEO
from tests.envs import weights

EXAMPLE = Path(__file__).parents[1] / "examples" / "zoo"
# Importing rl_zoo3 replaces Gymnasium's TimeLimit, so it gets a process of its own: one, because the import is slow.
RUN_ALL = """
import runpy, sys
script, *commands = sys.argv[1:]
for command in commands:
    sys.argv = [script, *command.split("|")]
    runpy.run_path(script, run_name="__main__")
"""


def test_train_resume_and_enjoy(tmp_path):
    shared = "--algo|cameo|--env|CartPole-v1|--seed|0"
    train = f"train|{shared}|--conf-file|{EXAMPLE / 'cameo.yml'}|--eval-freq|4000|--eval-episodes|1|--env-kwargs|"
    train += "max_episode_steps:30|--hyperparams|normalize:True|target_return:28|policy_kwargs:dict(net_arch=[4])"
    first, second = (tmp_path / "logs" / "cameo" / f"CartPole-v1_{run}" / "CartPole-v1.zip" for run in (1, 2))
    commands = [
        f"{train}|-n|24000",
        f"{train}|n_envs:2|n_chains:8|-n|2000|--trained-agent|{first}",
        f"enjoy|{shared}|--folder|logs|--no-render|-n|300",
    ]
    result = subprocess.run(
        [sys.executable, "-c", RUN_ALL, EXAMPLE / "zoo.py", *commands], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    trained, resumed = CAMEO.load(first), CAMEO.load(second)
    assert (trained.n_envs, resumed.n_envs, resumed.n_chains, resumed.policy.net_arch) == (8, 2, 8, [4])
    assert set(weights(trained)) & set(weights(resumed))
    # The raw reward is scored, and the saved statistics reach `enjoy`.
    assert 28 <= resumed.records(1)[0].mean_return <= 30
    assert float(re.search(r"Mean reward: ([\d.]+)", result.stdout)[1]) >= 26
