"""
Does the set hold the safe and the risky option, and is the safe one picked?

    python -m benchmarks.risk gamble --seeds 20
    python -m benchmarks.risk cliff --seeds 5
    python -m benchmarks.risk safest --seeds 5
"""

import argparse
from collections import Counter
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces

from sb3_cameo import CAMEO, Record
from sb3_cameo.analysis import TabularOracle, rank, record_episodes

SURE, GAMBLE, LOTTERY = range(3)
# The route along the top takes 17 moves, and so returns -6.
CLIFF, CLIFF_TARGET, SLIP, PAIR_EPISODES, SET_EPISODES = "sb3_cameo/Cliff-v0", -6, 0.1, 400, 4000
ROUTES = {"edge": (36, *range(24, 36), 47), "top": (36, 24, 12, *range(12), 23, 35, 47)}


class Gamble(gym.Env):
    """One choice: a sure 1, an even chance of 0 or 2, or a 5% chance of 10."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        draw = self.np_random.random()
        reward = (1.0, 2.0 * (draw < 0.5), 10.0 * (draw < 0.05))[action]
        return 0, reward, True, False, {"broke": reward == 0}


def options_found(model: CAMEO, select: Any = "safest") -> list[int]:
    """The option that each member takes."""
    return [int(policy.predict(np.array(0))[0]) for policy in model.sample_policies(select=select)]


def gamble(seeds: range, steps: int | None) -> None:
    """Count the seeds on which the set is just the sure option and the gamble, with the sure one safest."""
    for target in (0.8, None):
        models = [CAMEO("MlpPolicy", Gamble(), target_return=target, seed=seed).learn(steps) for seed in seeds]
        sets = [options_found(model) for model in models]
        print(
            f"target_return={target}, {len(sets)} seeds, {np.median([m.num_timesteps for m in models]):.0f} steps: "
            f"sure and gamble {sum({SURE, GAMBLE} <= set(found) for found in sets)}, "
            f"lottery {sum(LOTTERY in found for found in sets)}, "
            f"safest is sure {sum(found[0] == SURE for found in sets)}, "
            f"duplicates {sum(len(found) > len(set(found)) for found in sets)}",
            flush=True,
        )


def success(record: Record) -> float:
    """Rank by the share of episodes that reach the goal."""
    return record.success_rate


def cliff(seeds: range, steps: int | None) -> None:
    """Look for both routes, then rank them, and the whole set, on the slippery Cliff."""
    slippery = gym.make(CLIFF, slip=SLIP)
    oracle = TabularOracle(slippery)
    for seed in seeds:
        model = CAMEO("MlpPolicy", CLIFF, target_return=CLIFF_TARGET, seed=seed).learn(steps)
        policies = model.sample_policies()
        routes = [tuple(episode.observations.tolist()) for (episode,) in record_episodes(policies, CLIFF)]
        exact = [oracle.evaluate(policy) for policy in policies]
        pair = {name: routes.index(route) for name, route in ROUTES.items() if route in routes}
        highest = max(sum(state < 12 for state in route) for route in routes)
        print(f"seed {seed}: {len(routes)} routes in {model.num_timesteps} steps, {list(pair)}, {highest} top cells")
        if len(pair) == 2:
            both = [policies[index] for index in pair.values()]
            truths = {
                "success": [1 - exact[index].failure_probability for index in pair.values()],
                "safest": [exact_cvar(policy, slippery) for policy in both],
                "best": [exact[index].mean for index in pair.values()],
            }
            for label, truth in truths.items():
                winner = rank(both, slippery, PAIR_EPISODES, success if label == "success" else label, seed=seed).order[
                    0
                ]
                print(f"  {label}: rank prefers {list(pair)[winner]}; exactly, edge {truth[0]:.2f}, top {truth[1]:.2f}")
        ranking = rank(policies, slippery, SET_EPISODES, success, seed=seed)
        failures = np.array([evaluation.failure_probability for evaluation in exact])
        picked = failures[ranking.order[0]]
        print(
            f"  whole set by success, {ranking.n_episodes} episodes: exact failure {picked:.3f}, "
            f"place {1 + (failures < picked).sum()} (lowest {failures.min():.3f}, median {np.median(failures):.3f})",
            flush=True,
        )


def exact_cvar(policy: Any, env: gym.Env, alpha: float = 0.1) -> float:
    """The CVaR of a policy's return on a tabular env, from its whole distribution."""
    grid: Any = env.unwrapped
    actions = policy.predict(np.arange(len(grid.P)))[0].tolist()
    going = Counter({(int(grid.initial_state_distrib.argmax()), 0.0): 1.0})
    ended: Any = Counter()
    for _ in range(TabularOracle(env).horizon):
        before, going = going, Counter()
        for (state, total), chance in before.items():
            for probability, target, reward, terminated in grid.P[state][actions[state]]:
                (ended if terminated else going)[target, total + reward] += chance * probability
    returns, chances = np.array(sorted((total, p) for part in (ended, going) for (_, total), p in part.items())).T
    return float(returns @ np.diff(np.minimum(chances.cumsum(), alpha), prepend=0) / alpha)


def safest(seeds: range, steps: int | None) -> None:
    """Learn on a slightly slippery Cliff, and compare ways to pick the safest member by the exact CVaR of the pick."""
    env = gym.make(CLIFF, slip=0.02)
    for seed in seeds:
        model = CAMEO("MlpPolicy", env, target_return=-7, seed=seed).learn(steps)
        policies = model.sample_policies(select="safest")
        exact = np.array([exact_cvar(policy, env) for policy in policies])
        naive = np.argmax([record.cvar for record in model.records(select="safest")])
        confirmed = rank(policies, env, SET_EPISODES, "safest", seed=seed).order[0]
        print(
            f"seed {seed}: {len(exact)} policies in {model.num_timesteps} steps. Exact CVaR: safest {exact[0]:.2f}, "
            f"highest estimate {exact[naive]:.2f}, after rank {exact[confirmed]:.2f}, "
            f"highest in the set {exact.max():.2f}, median {np.median(exact):.2f}",
            flush=True,
        )


def main() -> None:
    """Run one of the three from the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["gamble", "cliff", "safest"])
    parser.add_argument("--seeds", type=int, default=5, help="how many, from 0")
    parser.add_argument("--steps", type=int, help="the budget of learn() (default: none)")
    args = parser.parse_args()
    th.set_num_threads(1)
    {"gamble": gamble, "cliff": cliff, "safest": safest}[args.task](range(args.seeds), args.steps)


if __name__ == "__main__":
    main()
