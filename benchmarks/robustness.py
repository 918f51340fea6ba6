"""
After a change of dynamics: the policy picked from CAMEO's set against PPO's and DQN's single policy.

    python -m benchmarks.robustness --envs CartPole-v1 Acrobot-v1 --seeds 0 1 2 3 4

Every method trains on the unchanged env only. The changes and the picking budget were fixed before any measurement.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th

from benchmarks.scoring import run_episodes
from benchmarks.sets import Case, path_of
from benchmarks.tasks import TASKS, Task
from benchmarks.zoo import train
from sb3_cameo import CAMEO
from sb3_cameo.analysis import rank

# The most different policies of the set are ranked, with this many episodes of the changed env in all.
N_CANDIDATES, PICKING_EPISODES = 32, 100
# Attributes of the env. CartPole has length 0.5, masspole 0.1 and force_mag 10; Acrobot's are all 1.
CHANGES: dict[str, dict[str, dict[str, float]]] = {
    "CartPole-v1": {
        "pole 3 times as long": {"length": 1.5},
        "pole 20 times as heavy": {"masspole": 2.0},
        "motor at 30%": {"force_mag": 3.0},
        "wind of 4 N on the cart": {"wind": 4.0},
    },
    "Acrobot-v1": {
        "outer link twice as heavy": {"LINK_MASS_2": 2.0},
        "inner link 1.5 times as long": {"LINK_LENGTH_1": 1.5, "LINK_COM_POS_1": 0.75},
    },
}
# Each peer's training budget; None is RL Zoo's.
PEERS: dict[str, dict[str, int | None]] = {"CartPole-v1": {"ppo": None, "dqn": None}, "Acrobot-v1": {"ppo": 100_000}}


class Wind(gym.ActionWrapper):
    """Adds a steady force to CartPole's own push."""

    def __init__(self, env: gym.Env, force: float):
        super().__init__(env)
        self.force, self.motor = force, env.get_wrapper_attr("force_mag")

    def action(self, action: int) -> int:
        self.env.unwrapped.force_mag = self.motor + (self.force if action == 1 else -self.force)  # type: ignore[attr-defined]
        return action


def make_changed(env_id: str, wind: float = 0.0, **attributes: float) -> gym.Env:
    """The bare env with some of its constants replaced."""
    env: Any = gym.make(env_id).unwrapped
    for name, value in attributes.items():
        getattr(env, name)
        setattr(env, name, value)
    if hasattr(env, "masspole"):
        env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
    return Wind(env, wind) if wind else env


def changed_task(env_id: str, change: str) -> Task:
    """The task under one of its ``CHANGES``."""
    name = f"changed{list(CHANGES[env_id]).index(change)}/{env_id}"
    if name not in gym.registry:
        make = partial(make_changed, env_id, **CHANGES[env_id][change])
        gym.register(name, make, max_episode_steps=gym.spec(env_id).max_episode_steps)
    return replace(TASKS[env_id], name=name, env_id=name)


def learned(env_id: str, seed: int) -> CAMEO:
    """A run with no settings and no budget. The one that ``benchmarks.sets main`` has cached is the same."""
    path = path_of(Case(env_id, env_id), seed).with_suffix(".zip")
    return CAMEO.load(path) if path.exists() else CAMEO("MlpPolicy", env_id, seed=seed).learn()


def measure(env_id: str, seed: int) -> dict[tuple[str, str], float]:
    """For one seed, each figure by (change, name). A loss is the return on the unchanged env less that after."""
    task, model = TASKS[env_id], learned(env_id, seed)
    candidates = model.sample_policies()[:N_CANDIDATES]
    singles = {"CAMEO, no picking": (model.policy, None)}
    figures = {("training", "CAMEO steps"): model.num_timesteps, ("training", "candidates"): len(candidates)}
    for algo, budget in PEERS[env_id].items():
        trained = train(algo, env_id, seed, budget)
        singles[algo.upper()] = (trained.model, trained.vec_normalize)
        figures["training", f"{algo.upper()} steps"] = trained.steps

    def mean(policy: Any, normalizer: Any, on: Task) -> Any:
        return run_episodes(policy, on, normalizer).returns.mean()

    figures |= {("unchanged", name): mean(*single, task) for name, single in singles.items()}
    for change in CHANGES[env_id]:
        changed = changed_task(env_id, change)
        ranking = rank(candidates, changed.make(), PICKING_EPISODES, seed=seed)
        figures[change, "picking episodes"], figures[change, "picking steps"] = ranking.n_episodes, ranking.n_steps
        # The pick is charged with anything that it gives up on the unchanged env, too.
        for name, single in ({"CAMEO, picked": (ranking.best, None)} | singles).items():
            figures[change, name] = mean(*single, changed)
            before = figures["unchanged", name if name in singles else "CAMEO, no picking"]
            figures[change, f"{name}: loss"] = before - figures[change, name]
    return figures  # type: ignore[return-value]


def main() -> None:
    """Print each figure's mean, median and range over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--envs", nargs="+", choices=list(CHANGES), default=list(CHANGES))
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    args = parser.parse_args()
    th.set_num_threads(1)
    for env_id in args.envs:
        table = defaultdict(list)
        for seed in args.seeds:
            for key, value in measure(env_id, seed).items():
                table[key].append(value)
        for (change, name), values in table.items():
            summary = (
                f"mean {np.mean(values):.0f}, median {np.median(values):.0f} ({min(values):.0f} to {max(values):.0f})"
            )
            print(f"{env_id} | {change} | {name} | {summary}", flush=True)


if __name__ == "__main__":
    main()
