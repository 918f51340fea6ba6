"""The package works away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROGRAM = """
import gymnasium as gym, pathlib, sb3_cameo, sys
from sb3_cameo import CAMEO

assert pathlib.Path(sb3_cameo.__file__).is_relative_to(sys.argv[1])
assert pathlib.Path(sb3_cameo.__file__).with_name("py.typed").exists()
model = CAMEO("MlpPolicy", gym.make("sb3_cameo/Gridworld-v0")); model.learn(); policies = model.sample_policies()
assert len(policies) > 1
"""


def run(*command, **kwargs):
    result = subprocess.run(command, capture_output=True, text=True, **kwargs)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_three_lines_run_after_installing(source, tmp_path):
    project, site, pip = tmp_path / "project", tmp_path / "site", (sys.executable, "-m", "pip")
    shutil.copytree(ROOT / "sb3_cameo", project / "sb3_cameo", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, project)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        run("git", "init", cwd=project)
        run("git", "add", ".", cwd=project)
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test", cwd=project)
        requirement = f"git+{project.as_uri()}"
    run(*pip, "install", "--no-deps", "--target", site, requirement)
    run(sys.executable, "-c", PROGRAM, site, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
