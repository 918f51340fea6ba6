"""One scorer for every method. It sees a policy only through ``predict(obs, deterministic=True)``."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.tasks import Task
from sb3_cameo.analysis.oracle import TabularOracle

SEED = 2**64  # the first reset seed: beyond the 32- and 64-bit seeds that training draws
MIN_DISTANCE = 0.15  # two behaviours further apart than this are distinct


@dataclass(frozen=True)
class Score:
    """
    How good a set of policies is.

    :param returned: Number of policies
    :param solving: How many have a mean return at or above the threshold
    :param precision: Share that solve when one standard error is forgiven; NaN for an empty set
    :param distinct: Number of different behaviours among those that solve
    :param means: Mean return of each policy
    :param standard_errors: Standard error of each mean
    :param solves: Whether each policy solves
    :param behaviours: For each policy, its routes (one per episode) on a grid, or else its scaled descriptor
    """

    returned: int
    solving: int
    precision: float
    distinct: int
    means: tuple[float, ...]
    standard_errors: tuple[float, ...]
    solves: tuple[bool, ...]
    behaviours: tuple[tuple, ...]


@dataclass(frozen=True)
class Episodes:
    """
    The scoring episodes of one policy.

    :param observations: Indexed by ``[step, episode]``; an episode's final one is at its length
    :param lengths: Steps in each episode
    :param returns: Return of each episode
    :param successes: Each episode's final ``info["is_success"]``, false where the env gives none
    """

    observations: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray
    successes: np.ndarray


class _Lockstep:
    """Envs stepped together like a vector env, except that a finished one rests and costs nothing."""

    def __init__(self, envs: list[gym.Env]):
        self.envs = envs

    def reset(self, seed: int) -> tuple[np.ndarray, dict[str, Any]]:
        self.obs = np.array([env.reset(seed=seed + i)[0] for i, env in enumerate(self.envs)])
        self.terminated, self.truncated, self.successes = np.zeros((3, len(self.envs)), dtype=bool)
        return self.obs.copy(), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        rewards = np.zeros(len(self.envs))
        for i in np.flatnonzero(~(self.terminated | self.truncated)).tolist():
            self.obs[i], rewards[i], self.terminated[i], self.truncated[i], info = self.envs[i].step(actions[i])
            self.successes[i] = info.get("is_success", False)
        return self.obs.copy(), rewards, self.terminated, self.truncated, {"is_success": self.successes}


@lru_cache(maxsize=2)
def _scoring_envs(task: Task) -> Any:
    """Return one env for each scoring episode, as Gymnasium's native vector env where there is one."""
    kwargs: dict[str, Any] = {"max_episode_steps": task.scoring_limit} if task.scoring_limit else {}
    spec = gym.spec(task.env_id)
    if (task.env_kwargs | kwargs).get("max_episode_steps", spec.max_episode_steps) is None:
        raise ValueError(f"{task.name} has no time limit, so a scoring episode may never end: set scoring_limit")
    if spec.vector_entry_point is not None:
        return gym.make_vec(task.env_id, task.n_episodes, "vector_entry_point", **task.env_kwargs | kwargs)
    return _Lockstep([task.make(disable_env_checker=True, **kwargs) for _ in range(task.n_episodes)])


def run_episodes(policy: PolicyPredictor, task: Task, vec_normalize: VecNormalize | None = None) -> Episodes:
    """
    Run all of a task's scoring episodes together, with one ``predict`` a step. Every policy gets the same seeds.

    :param policy: Anything with SB3's ``predict``
    :param task: The task
    :param vec_normalize: Statistics with which to normalise what the policy sees; they are not updated
    :return: The episodes, with raw observations and rewards
    """
    envs = _scoring_envs(task)
    observations = [envs.reset(seed=SEED)[0]]
    returns, lengths = np.zeros(task.n_episodes), np.zeros(task.n_episodes, dtype=int)
    running, successes = np.ones(task.n_episodes, dtype=bool), np.zeros(task.n_episodes, dtype=bool)
    while running.any():
        seen = observations[-1].copy() if vec_normalize is None else vec_normalize.normalize_obs(observations[-1])
        obs, rewards, terminated, truncated, info = envs.step(policy.predict(seen, deterministic=True)[0])
        observations.append(obs)
        returns += rewards * running
        lengths += running
        successes = np.where(running, info.get("is_success", False), successes)
        running &= ~(terminated | truncated)
    return Episodes(np.array(observations), lengths, returns, successes)


def _behaviour(episodes: Episodes, task: Task) -> tuple:
    """Return the routes taken, or each coordinate's mean and standard deviation in units of the task's scale."""
    paths = [episodes.observations[: length + 1, i] for i, length in enumerate(episodes.lengths)]
    if task.routes:
        return tuple(tuple(path.tolist()) for path in paths)
    moments = np.mean([(path[:-1].mean(0, dtype=float), path[:-1].std(0, dtype=float)) for path in paths], axis=0)
    return tuple((moments / task.scale).ravel().tolist())


def count_distinct(behaviours: Iterable[tuple], task: Task) -> int:
    """
    Count different behaviours. On a slippery grid two policies differ if any same-seeded pair of their routes does.

    :param behaviours: Items of ``Score.behaviours``; off the grids, each is kept if it is far from all kept before
    :param task: The task
    """
    if task.routes:
        return len(set(behaviours))
    kept: list[np.ndarray] = []
    for behaviour in map(np.array, behaviours):
        if not kept or np.linalg.norm(kept - behaviour, axis=1).min() > MIN_DISTANCE:
            kept.append(behaviour)
    return len(kept)


def score(policies: Iterable[PolicyPredictor], task: Task, vec_normalize: VecNormalize | None = None) -> Score:
    """
    Score a set of policies on fresh episodes.

    :param policies: Anything with SB3's ``predict``, which must take a batch of observations
    :param task: The task
    :param vec_normalize: Statistics with which to normalise what the policies see
    :return: The score
    """
    if task.threshold is None:
        raise ValueError(f"{task.name} has no threshold: supply one with dataclasses.replace(task, threshold=...)")
    means, errors, solves, nearly_solves, behaviours = [], [], [], [], []
    for policy in policies:
        episodes = run_episodes(policy, task, vec_normalize)
        mean = float(episodes.returns.mean())
        error = float(episodes.returns.std(ddof=1) / np.sqrt(task.n_episodes)) if task.n_episodes > 1 else 0.0
        eligible = not task.needs_success or bool(episodes.successes.all())
        means.append(mean)
        errors.append(error)
        solves.append(eligible and mean >= task.threshold)
        nearly_solves.append(eligible and mean + error >= task.threshold)
        behaviours.append(_behaviour(episodes, task))
    return Score(
        returned=len(means),
        solving=sum(solves),
        precision=sum(nearly_solves) / len(means) if means else float("nan"),
        distinct=count_distinct(compress(behaviours, solves), task),
        means=tuple(means),
        standard_errors=tuple(errors),
        solves=tuple(solves),
        behaviours=tuple(behaviours),
    )


def shortest_routes_found(result: Score, task: Task) -> tuple[int, int]:
    """
    Count the routes of optimal return that a set covers, on a deterministic grid where each move costs.

    :param result: The set's score on this task
    :param task: The task
    :return: How many were found, and how many there are
    """
    shortest = set(TabularOracle(task.make(), task.scoring_limit).optimal_routes())
    found = {route for routes in compress(result.behaviours, result.solves) for route in routes}
    return len(found & shortest), len(shortest)
