"""
After a change in the env: CAMEO's ``set_env`` and a short ``learn()``, against PPO fine-tuned for as many steps.

    python -m benchmarks.robustness --seeds 0 1 2

Both first train on the unchanged env, with the budgets of ``benchmarks.ten``. The changes were fixed before any
measurement. Only PPO's first training is cached.
"""

import argparse
import warnings
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from benchmarks.paper import print_table, spread
from benchmarks.scoring import run_episodes
from benchmarks.tasks import TASKS, Task
from benchmarks.ten import ours
from benchmarks.ten.cases import CASES
from benchmarks.zoo import train

STEPS = 50_000
# Attributes of the env. CartPole has length 0.5, masspole 0.1 and force_mag 10; Acrobot's are all 1.
CHANGES: dict[str, dict[str, dict[str, Any]]] = {
    "CartPole-v1": {
        "pole 3 times as long": {"length": 1.5},
        "pole 20 times as heavy": {"masspole": 2.0},
        "motor at 30%": {"force_mag": 3.0},
        "wind of 4 N on the cart": {"wind": 4.0},
    },
    "Acrobot-v1": {
        "outer link twice as heavy": {"LINK_MASS_2": 2.0},
        "inner link 1.5 times as long": {"LINK_LENGTH_1": 1.5, "LINK_COM_POS_1": 0.75},
        "joint at half its torque": {"AVAIL_TORQUE": [-0.5, 0.0, 0.5]},
    },
    "Gridworld": {"the upper way blocked": {"layout": "S.#X .X.. .... X..G"}},
}


class Wind(gym.ActionWrapper):
    """Adds a steady force to CartPole's own push."""

    def __init__(self, env: gym.Env, force: float):
        super().__init__(env)
        self.force, self.motor = force, env.get_wrapper_attr("force_mag")

    def action(self, action: int) -> int:
        self.env.unwrapped.force_mag = self.motor + (self.force if action == 1 else -self.force)  # type: ignore[attr-defined]
        return action


def make_changed(env_id: str, wind: float = 0.0, layout: str | None = None, **attributes: Any) -> gym.Env:
    """The bare env with some of its constants replaced."""
    env: Any = gym.make(env_id, **{"layout": layout} if layout else {}).unwrapped
    for name, value in attributes.items():
        getattr(env, name)
        setattr(env, name, value)
    if hasattr(env, "masspole"):
        env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
    return Wind(env, wind) if wind else env


def changed_task(name: str, change: str) -> Task:
    """The task under one of its ``CHANGES``."""
    task, changed = TASKS[name], f"changed{list(CHANGES[name]).index(change)}/{name}"
    if changed not in gym.registry:
        make = partial(make_changed, task.env_id, **CHANGES[name][change])
        gym.register(changed, make, max_episode_steps=gym.spec(task.env_id).max_episode_steps)
    return replace(task, name=changed, env_id=changed)


def measure(name: str, seed: int) -> dict[str, tuple[float, float]]:
    """For each change, the mean return of CAMEO's ``predict`` and of PPO's."""
    case, figures = CASES[name], {}
    learned = ours.learn(case, "cameo", seed, case.budget)[0]
    for change in CHANGES[name]:
        changed, model = changed_task(name, change), deepcopy(learned)
        model.set_env(make_vec_env(changed.make, ours.N_ENVS, seed))
        model.learn(STEPS, log_interval=None)
        trained = train("ppo", case.task.env_id, seed, case.ppo_budget, case.task)
        ppo, env = trained.model, make_vec_env(changed.make, trained.model.n_envs, seed)
        if (normalizer := trained.vec_normalize) is not None:
            normalizer.venv, normalizer.training, normalizer.norm_reward = None, True, True
            normalizer.set_venv(env)
        ppo.set_env(normalizer or env)
        ppo.set_logger(Logger(None, []))
        ppo.learn(STEPS)
        returns = run_episodes(model, changed).returns, run_episodes(ppo, changed, normalizer).returns
        figures[change] = float(returns[0].mean()), float(returns[1].mean())
    return figures


def main() -> None:
    """Print the median and range of each return."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=list(CHANGES), default=list(CHANGES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    th.set_num_threads(1)
    warnings.simplefilter("ignore")
    rows = []
    for name in options.tasks:
        runs = [measure(name, seed) for seed in options.seeds]
        for change in CHANGES[name]:
            cameo, ppo = np.transpose([run[change] for run in runs])
            rows.append({"Task": name, "Change": change, "CAMEO": spread(cameo), "PPO": spread(ppo)})
    print_table(rows)


if __name__ == "__main__":
    main()
