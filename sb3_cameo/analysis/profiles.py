"""Episodes and risk profiles of any policies, on any env."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, cast

import numpy as np

from sb3_cameo.analysis.lineup import Lineup, Policies, name_policies, share_normalization
from sb3_cameo.archive.behaviour import Behaviours, Descriptor
from sb3_cameo.archive.evidence import COST, RETURN, outcomes_of
from sb3_cameo.archive.records import Record, Records
from sb3_cameo.checks import check_cost_and_behaviour, check_integer
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import Episode, Job
from sb3_cameo.rollouts.costs import Cost, warn_of_missing_key
from sb3_cameo.rollouts.engine import runner_for
from sb3_cameo.rollouts.envs import AnyEnv, as_vec_env, time_limit
from sb3_cameo.rollouts.features import Features
from sb3_cameo.rollouts.horizon import Horizon
from sb3_cameo.rollouts.moving import VecNormalizers
from sb3_cameo.rollouts.runner import Runner

# Episodes are summarised and let go once they hold this many numbers.
BATCH_SIZE, EPISODE_OVERHEAD = 2**20, 256
# About this many observations set the scale of the default behaviour descriptor.
N_SCALING = 1024


class Profiler:
    """Runs chosen policies for more episodes, and keeps their records. The arguments are those of ``profile``."""

    def __init__(
        self,
        policies: Policies,
        env: AnyEnv,
        *,
        cost: Cost | None = None,
        behaviour: Descriptor | None = None,
        max_episode_steps: int | None = None,
        seed: int | None = None,
    ):
        self.policies, self.names = name_policies(policies)
        check_cost_and_behaviour(cost, behaviour)
        cap = None if max_episode_steps is None else check_integer("max_episode_steps", max_episode_steps)
        pairs, self.env = share_normalization(self.policies, as_vec_env(env, monitor=False))
        if seed is not None:
            self.env.seed(check_integer("seed", seed, 0))
        #: Env steps taken, those of envs that waited for others included.
        self.n_steps = 0
        self._actor = cast(Actor, Lineup(pairs, self.env))
        self._horizon = Horizon(cap, limited=time_limit(self.env) is not None)
        self._cost, self._descriptor, self._serials = cost, behaviour, count(1)
        self._runner: Runner | None = None
        self._behaviours: Behaviours | None = None
        self._outcomes: list[list[np.ndarray]] = [[] for _ in self.policies]
        self._totals: list[Any] = [0.0] * len(self.policies)

    def play(self, indices: Sequence[int], n_episodes: int) -> Iterator[list[Episode]]:
        """Run ``n_episodes`` of each of these policies, and yield them in batches. A ticket is a policy's index."""
        moving = [wrapper for wrapper in VecNormalizers(self.env).wrappers if wrapper.training]
        try:
            for wrapper in moving:
                wrapper.training = False
            self._runner = runner = self._runner or runner_for(
                self.env, self.env.reset(), self._actor, self._horizon, self._cost
            )
            # Serial numbers wrap round before float32 would merge them.
            jobs = [Job(i, np.array([i, next(self._serials) % 2**24])) for _ in range(n_episodes) for i in indices]
            batch: list[Episode] = []
            size = 0
            for finished in runner.run(jobs):
                self.n_steps += runner.count()
                batch += finished
                size += sum(episode.observations.size + EPISODE_OVERHEAD for episode in finished)
                if size > BATCH_SIZE:
                    yield batch
                    batch, size = [], 0
            if batch:
                yield batch
        finally:
            for wrapper in moving:
                wrapper.training = True

    def run(self, indices: Sequence[int], n_episodes: int) -> None:
        """Add ``n_episodes`` to the record of each of these policies."""
        for episodes in self.play(indices, n_episodes):
            self._behaviours = self._behaviours or self._make_behaviours(episodes)
            descriptors = self._behaviours.describe(episodes).astype(np.float64)
            for episode, outcome, descriptor in zip(episodes, outcomes_of(episodes), descriptors, strict=True):
                self._outcomes[episode.ticket].append(outcome)
                self._totals[episode.ticket] += descriptor

    def records(self, indices: Sequence[int]) -> Records:
        """The records of these policies. Every policy must have been run."""
        assert self._behaviours is not None and self._runner is not None
        means = np.array([total / len(rows) for total, rows in zip(self._totals, self._outcomes, strict=True)])
        if self._descriptor is None:
            means /= self._behaviours.scale(means)
        # Each interval allows for the worst that any of the policies has met.
        both = np.concatenate(self._outcomes)[:, [RETURN, COST]]
        ranges = np.column_stack([both.min(0), both.max(0)])
        if not any(np.ptp(rows, axis=0)[[RETURN, COST]].any() for rows in self._outcomes):
            ranges = None  # type: ignore[assignment]
        records = (Record.from_outcomes(np.array(self._outcomes[i]), means[i], self.names[i], ranges) for i in indices)
        if not self._runner.cost_missing:
            return Records(records)
        warn_of_missing_key(self._cost)
        return Records(record.without_cost() for record in records)

    def _make_behaviours(self, episodes: list[Episode]) -> Behaviours:
        seen = np.concatenate([episode.observations for episode in episodes])
        return Behaviours(Features.of(self._actor, seen[:: 1 + len(seen) // N_SCALING]), self._descriptor)


def profile(
    policies: Policies,
    env: AnyEnv,
    n_episodes: int = 100,
    *,
    cost: Cost | None = None,
    behaviour: Descriptor | None = None,
    max_episode_steps: int | None = None,
    seed: int | None = None,
) -> Records:
    """
    Measure the risk profile of any SB3 models or policies, acting deterministically.

    A model's own ``VecNormalize`` is applied for it, unless ``env`` normalises observations itself. No statistics are
    updated, and returns are always raw.

    :param policies: Anything with SB3's ``predict``, or a pair of that and its ``VecNormalize``; or a list of these, or
        a dict of them by name
    :param env: An env, its id or a factory; or a VecEnv or vector env, whose envs then run different policies at once
    :param n_episodes: Episodes for each policy
    :param cost: A key of ``info``, or a function of ``info``, that gives a cost or failure signal at each step
    :param behaviour: A function from an ``Episode`` to the numbers that describe it
    :param max_episode_steps: A cap on episode length. By default only an env that sets none is capped.
    :param seed: Seed of the env
    :return: One record for each policy, in the order given
    """
    n_episodes = check_integer("n_episodes", n_episodes)
    profiler = Profiler(policies, env, cost=cost, behaviour=behaviour, max_episode_steps=max_episode_steps, seed=seed)
    everyone = range(len(profiler.policies))
    profiler.run(everyone, n_episodes)
    return profiler.records(everyone)


def record_episodes(policies: Policies, env: AnyEnv, n_episodes: int = 1, **options: Any) -> list[list[Episode]]:
    """
    Run policies and keep every step. The arguments are those of ``profile``.

    :return: For each policy, its episodes. Their observations are the env's own, flattened.
    """
    profiler = Profiler(policies, env, **options)
    episodes: list[list[Episode]] = [[] for _ in profiler.policies]
    for batch in profiler.play(range(len(episodes)), check_integer("n_episodes", n_episodes)):
        for episode in batch:
            episodes[episode.ticket].append(episode)
    return episodes
