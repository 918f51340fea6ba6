"""One scorer for every method. It sees a policy only through ``predict(obs, deterministic=True)``."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from statistics import mode
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.type_aliases import PolicyPredictor
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.lockstep import Acrobots, Lockstep
from benchmarks.tasks import Task
from sb3_cameo.analysis.oracle import TabularOracle

SEED = 2**64  # the first reset seed: beyond the 32- and 64-bit seeds that training draws
MIN_DISTANCE = 0.15  # two behaviours further apart than this are distinct


@dataclass(frozen=True)
class Verdict:
    """
    How good one policy is.

    :param mean: Its mean return
    :param standard_error: Standard error of that mean
    :param solves: Whether the mean is at or above the threshold
    :param nearly_solves: Whether it is when one standard error is forgiven
    :param behaviour: Its routes (one per episode) on a grid, its actions on an exact task, or its scaled descriptor
    :param way: Which of the task's separate ways it takes most often
    """

    mean: float
    standard_error: float
    solves: bool
    nearly_solves: bool
    behaviour: tuple
    way: int | None = None


@dataclass(frozen=True)
class Score:
    """
    How good a set of policies is.

    :param returned: Number of policies
    :param solving: How many have a mean return at or above the threshold
    :param precision: Share that solve when one standard error is forgiven; NaN for an empty set
    :param distinct: Number of different behaviours among those that solve
    :param ways: Number of the task's separate ways that they take
    :param means: Mean return of each policy
    :param standard_errors: Standard error of each mean
    :param solves: Whether each policy solves
    :param behaviours: Behaviour of each policy, as in ``Verdict``
    """

    returned: int
    solving: int
    precision: float
    distinct: int
    ways: int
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

    @property
    def paths(self) -> list[np.ndarray]:
        """Each episode's observations, the final one included."""
        return [self.observations[: length + 1, i] for i, length in enumerate(self.lengths)]


def _threshold(task: Task) -> float:
    if task.threshold is None:
        raise ValueError(f"{task.name} has no threshold: supply one with dataclasses.replace(task, threshold=...)")
    return task.threshold


@lru_cache(maxsize=2)
def _scoring_envs(task: Task) -> Any:
    """Return one env for each scoring episode, as Gymnasium's native vector env where there is one."""
    kwargs: dict[str, Any] = {"max_episode_steps": task.scoring_limit} if task.scoring_limit else {}
    spec = gym.spec(task.env_id)
    if (task.env_kwargs | kwargs).get("max_episode_steps", spec.max_episode_steps) is None:
        raise ValueError(f"{task.name} has no time limit, so a scoring episode may never end: set scoring_limit")
    if spec.vector_entry_point is not None:
        return gym.make_vec(task.env_id, task.n_episodes, "vector_entry_point", **task.env_kwargs | kwargs)
    kind = Acrobots if task.env_id == "Acrobot-v1" else Lockstep
    return kind([task.make(disable_env_checker=True, **kwargs) for _ in range(task.n_episodes)])


def run_episodes(
    policy: PolicyPredictor, task: Task, vec_normalize: VecNormalize | None = None, give_up: bool = False
) -> Episodes:
    """
    Run all of a task's scoring episodes together, with one ``predict`` a step. Every policy gets the same seeds.

    :param policy: Anything with SB3's ``predict``
    :param task: The task
    :param vec_normalize: Statistics with which to normalise what the policy sees; they are not updated
    :param give_up: Whether to stop once the threshold is out of reach, on a task whose rewards are never positive
    :return: The episodes, with raw observations and rewards
    """
    envs = _scoring_envs(task)
    observations = [envs.reset(seed=SEED)[0]]
    returns, lengths = np.zeros(task.n_episodes), np.zeros(task.n_episodes, dtype=int)
    running, successes = np.ones(task.n_episodes, dtype=bool), np.zeros(task.n_episodes, dtype=bool)
    floor = _threshold(task) if give_up and task.only_costs else -np.inf
    while running.any() and not returns.mean() < floor:
        seen = observations[-1].copy() if vec_normalize is None else vec_normalize.normalize_obs(observations[-1])
        obs, rewards, terminated, truncated, info = envs.step(policy.predict(seen, deterministic=True)[0])
        observations.append(obs)
        returns += rewards * running
        lengths += running
        successes = np.where(running, info.get("is_success", False), successes)
        running &= ~(terminated | truncated)
    return Episodes(np.array(observations), lengths, returns, successes)


def moments(paths: Iterable[np.ndarray]) -> np.ndarray:
    """Return each coordinate's mean and its standard deviation within an episode, both averaged over the episodes."""
    return np.mean([(path[:-1].mean(0, dtype=float), path[:-1].std(0, dtype=float)) for path in paths], axis=0)


def _behaviour(paths: list[np.ndarray], task: Task) -> tuple:
    """Return the routes taken, or each coordinate's mean and standard deviation in units of the task's scale."""
    if task.routes:
        return tuple(tuple(path.tolist()) for path in paths)
    return tuple((moments(paths) / task.scale).ravel().tolist())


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


@lru_cache(maxsize=2)
def _oracle(task: Task) -> tuple[TabularOracle, Any]:
    env = task.make()
    return TabularOracle(env, task.scoring_limit), env.unwrapped


def _judge_exactly(policy: PolicyPredictor, task: Task) -> Verdict:
    """Evaluate with the oracle. The behaviour is what the policy does in each state that it can reach."""
    oracle, env = _oracle(task)
    actions = policy.predict(np.arange(oracle.n_states), deterministic=True)[0]
    mean = oracle.evaluate(actions).mean
    reached, frontier = set(), set(np.flatnonzero(env.initial_state_distrib).tolist())
    while frontier:
        reached |= frontier
        outcomes = (outcome for state in frontier for outcome in env.P[state][actions[state]])
        frontier = {int(state) for chance, state, _, ends in outcomes if chance and not ends} - reached
    behaviour = tuple((state, int(actions[state])) for state in sorted(reached))
    solves = mean >= _threshold(task)
    return Verdict(mean, 0.0, solves, solves, behaviour)


def judge(
    policy: PolicyPredictor, task: Task, vec_normalize: VecNormalize | None = None, give_up: bool = False
) -> Verdict:
    """
    Score one policy.

    :param policy: Anything with SB3's ``predict``, which must take a batch of observations
    :param task: The task
    :param vec_normalize: Statistics with which to normalise what the policy sees
    :param give_up: As in ``run_episodes``. Of a policy that does not solve, only ``solves`` can then be trusted.
    """
    if task.exact:
        return _judge_exactly(policy, task)
    return assess(run_episodes(policy, task, vec_normalize, give_up), task)


def assess(episodes: Episodes, task: Task) -> Verdict:
    """
    Score one policy from its episodes.

    :param episodes: The result of ``run_episodes``
    :param task: The task
    """
    mean = float(episodes.returns.mean())
    error = float(episodes.returns.std(ddof=1) / np.sqrt(task.n_episodes)) if task.n_episodes > 1 else 0.0
    eligible = not task.needs_success or bool(episodes.successes.all())
    paths = episodes.paths
    solves, nearly_solves = (eligible and value >= _threshold(task) for value in (mean, mean + error))
    return Verdict(mean, error, solves, nearly_solves, _behaviour(paths, task), task.way and mode(map(task.way, paths)))


def tally(verdicts: Sequence[Verdict], task: Task) -> Score:
    """
    Sum up the verdicts on a set of policies.

    :param verdicts: Results of ``judge``
    :param task: The task
    """
    solving = [verdict for verdict in verdicts if verdict.solves]
    return Score(
        returned=len(verdicts),
        solving=len(solving),
        precision=sum(verdict.nearly_solves for verdict in verdicts) / len(verdicts) if verdicts else float("nan"),
        distinct=count_distinct((verdict.behaviour for verdict in solving), task),
        ways=len({verdict.way for verdict in solving} - {None}),
        means=tuple(verdict.mean for verdict in verdicts),
        standard_errors=tuple(verdict.standard_error for verdict in verdicts),
        solves=tuple(verdict.solves for verdict in verdicts),
        behaviours=tuple(verdict.behaviour for verdict in verdicts),
    )


def score(policies: Iterable[PolicyPredictor], task: Task, vec_normalize: VecNormalize | None = None) -> Score:
    """
    Score a set of policies on fresh episodes.

    :param policies: Anything with SB3's ``predict``, which must take a batch of observations
    :param task: The task
    :param vec_normalize: Statistics with which to normalise what the policies see
    :return: The score
    """
    _threshold(task)
    return tally([judge(policy, task, vec_normalize) for policy in policies], task)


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
