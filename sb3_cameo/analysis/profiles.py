"""Episodes and risk profiles of any policies, on any env."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, cast

import numpy as np

from sb3_cameo.analysis.lineup import Lineup, Policies, name_policies, share_normalization
from sb3_cameo.archive.behaviour import Behaviours, Descriptor
from sb3_cameo.archive.evidence import outcomes_of
from sb3_cameo.archive.records import Record, Records, bounded_columns
from sb3_cameo.checks import check_cost_and_behaviour, check_integer
from sb3_cameo.describing.glossary import Glossary, Names
from sb3_cameo.describing.measures import Wanted, as_measured, warn_of_missing_measures
from sb3_cameo.describing.traits import EpisodeTraits
from sb3_cameo.describing.words import TraitTable, sentence
from sb3_cameo.identity import record_of
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import Episode, Job
from sb3_cameo.rollouts.costs import Cost, warn_of_missing_key
from sb3_cameo.rollouts.engine import runner_for
from sb3_cameo.rollouts.envs import AnyEnv, as_vec_env, time_limit
from sb3_cameo.rollouts.features import Features
from sb3_cameo.rollouts.horizon import Horizon
from sb3_cameo.rollouts.masking import MaskSetting
from sb3_cameo.rollouts.moving import VecNormalizers
from sb3_cameo.rollouts.normalization import normalizer_of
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
        action_masks: MaskSetting = "auto",
        measures: Wanted = None,
        observation_names: Names = None,
        action_names: Names = None,
    ):
        self.policies, self.names = name_policies(policies)
        self.ids = ["" if record is None else record.id for record in map(record_of, self.policies)]
        check_cost_and_behaviour(cost, behaviour)
        cap = None if max_episode_steps is None else check_integer("max_episode_steps", max_episode_steps)
        pairs, self.env = share_normalization(self.policies, as_vec_env(env, monitor=False))
        if seed is not None:
            self.env.seed(check_integer("seed", seed, 0))
        self.glossary = Glossary.of(self.env, observation_names, action_names, normalizer_of(self.env))
        self._measured = as_measured(measures)
        self._keys = [key for key, _ in self._measured]
        self.traits = EpisodeTraits(self.glossary, self._keys)
        #: Env steps taken, those of envs that waited for others included.
        self.n_steps = 0
        self._actor = cast(Actor, Lineup(pairs, self.env, action_masks))
        self._horizon = Horizon(cap, limited=time_limit(self.env) is not None)
        self.cost, self._descriptor, self._serials = cost, behaviour, count(1)
        self._missing = {key for key in (cost, *self._keys) if isinstance(key, str)}
        self._runner: Runner | None = None
        self._behaviours: Behaviours | None = None
        self._outcomes: list[list[np.ndarray]] = [[] for _ in self.policies]
        self._totals: list[Any] = [0.0] * len(self.policies)
        # Each policy's mean traits, and their summed squared deviations.
        self._means, self._squares = np.zeros((2, len(self.policies), len(self.traits.traits)))

    def labels(self) -> list[str]:
        """Each policy's name, or else its id, or else its position."""
        pairs = enumerate(zip(self.names, self.ids, strict=True))
        return [name or id_ or f"policy {index}" for index, (name, id_) in pairs]

    def play(self, indices: Sequence[int], n_episodes: int) -> Iterator[list[Episode]]:
        """Run ``n_episodes`` of each of these policies, and yield them in batches. A uid is a policy's index."""
        return self._play([Job(index, self._episode_of(index)) for _ in range(n_episodes) for index in indices])

    def keep(self, n_episodes: int) -> list[list[Episode]]:
        """Run every policy, and return the episodes of each."""
        episodes: list[list[Episode]] = [[] for _ in self.policies]
        for batch in self.play(range(len(episodes)), check_integer("n_episodes", n_episodes)):
            for episode in batch:
                episodes[episode.uid].append(episode)
        return episodes

    def play_from(self, index: int, seed: int) -> list[Episode]:
        """One episode of a policy in each env, from this seed and those that follow it."""
        self.env.seed(seed)
        self._runner = None
        # The engine gives its first job to the last env.
        jobs = [Job(place, self._episode_of(index)) for place in reversed(range(self.env.num_envs))]
        episodes = sorted((episode for batch in self._play(jobs) for episode in batch), key=lambda each: each.uid)
        return [episode._replace(uid=index) for episode in episodes]

    def replay(self, index: int, episodes: Sequence[Episode]) -> list[np.ndarray]:
        """The actions that a policy would take, if it were shown the observations and masks of these episodes."""
        batch, lengths = self._actor.batch(len(episodes)), [len(episode.actions) for episode in episodes]
        for row in range(len(episodes)):
            batch.set(row, self._episode_of(index))
        steps = []
        for time in range(max(lengths)):
            # An episode that is over repeats its last step.
            now = [(episode, min(time, length - 1)) for episode, length in zip(episodes, lengths, strict=True)]
            masks = [episode.masks[step] for episode, step in now if episode.masks is not None]
            observations = np.array([episode.observations[step] for episode, step in now])
            steps.append(batch.act(observations, np.array(masks) if masks else None))
        return [actions[:length] for actions, length in zip(np.stack(steps, 1), lengths, strict=True)]

    def _episode_of(self, index: int) -> np.ndarray:
        # Serial numbers wrap round before float32 would merge them.
        return np.array([index, next(self._serials) % 2**24])

    def _play(self, jobs: list[Job]) -> Iterator[list[Episode]]:
        moving = [wrapper for wrapper in VecNormalizers(self.env).wrappers if wrapper.training]
        try:
            for wrapper in moving:
                wrapper.training = False
            self._runner = runner = self._runner or runner_for(
                self.env, self.env.reset(), self._actor, self._horizon, self.cost, self._measured
            )
            batch: list[Episode] = []
            size = 0
            for finished in runner.run(jobs):
                self.n_steps += runner.count()
                self._missing &= runner.missing_keys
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
            self.add(episodes)

    def add(self, episodes: list[Episode]) -> None:
        """Add each episode to the record of the policy that its uid names."""
        self._behaviours = self._behaviours or self._make_behaviours(episodes)
        descriptors, outcomes = self._behaviours.describe(episodes).astype(np.float64), outcomes_of(episodes)
        rows = zip(episodes, outcomes, descriptors, self.traits.values(episodes, outcomes), strict=True)
        for episode, outcome, descriptor, traits in rows:
            self._outcomes[index := episode.uid].append(outcome)
            self._totals[index] += descriptor
            deviations = traits - self._means[index]
            self._means[index] += deviations / len(self._outcomes[index])
            self._squares[index] += deviations * (traits - self._means[index])

    def table(self, indices: Sequence[int]) -> TraitTable:
        """The traits of these policies."""
        rows, counts = list(indices), np.array([len(self._outcomes[index]) for index in indices])
        return TraitTable(self.traits.traits, self._means[rows], self._squares[rows], counts)

    def records(self, indices: Sequence[int]) -> Records:
        """The records of these policies. Every policy must have been run."""
        assert self._behaviours is not None
        means = np.array([total / len(rows) for total, rows in zip(self._totals, self._outcomes, strict=True)])
        if self._descriptor is None:
            means /= self._behaviours.scale(means)
        # Each interval allows for the worst that any of the policies has met.
        columns = bounded_columns(len(self._keys))
        seen = np.concatenate(self._outcomes)[:, columns]
        ranges = np.column_stack([np.fmin.reduce(seen), np.fmax.reduce(seen)])
        if not any((np.ptp(rows, axis=0)[columns] > 0).any() for rows in self._outcomes):
            ranges = None  # type: ignore[assignment]
        contrasts = self.table(range(len(means))).contrasts([[index] for index in indices])
        records = (
            replace(
                Record.from_outcomes(
                    np.array(self._outcomes[index]), means[index], self.names[index], ranges, measured=self._keys
                ),
                id=self.ids[index],
                description=sentence(found),
            )
            for index, found in zip(indices, contrasts, strict=True)
        )
        missing: set[str | None] = {*self._missing}
        if isinstance(self.cost, str) and self.cost in missing:
            warn_of_missing_key(self.cost)
            missing.add(None)
        warn_of_missing_measures(self._missing.intersection(self._keys))
        return Records(record.without(missing) for record in records)

    def _make_behaviours(self, episodes: list[Episode]) -> Behaviours:
        seen = np.concatenate([episode.observations for episode in episodes])
        return Behaviours(Features.of(self._actor, seen[:: 1 + len(seen) // N_SCALING]), self._descriptor)


def first_seed(seed: int | None) -> int:
    """The user's seed, or else a random one."""
    return int(np.random.default_rng().integers(2**30)) if seed is None else check_integer("seed", seed, 0)


def profile(
    policies: Policies,
    env: AnyEnv,
    n_episodes: int = 100,
    *,
    cost: Cost | None = None,
    behaviour: Descriptor | None = None,
    max_episode_steps: int | None = None,
    seed: int | None = None,
    action_masks: MaskSetting = "auto",
    measures: Wanted = None,
    observation_names: Names = None,
    action_names: Names = None,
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
    :param action_masks: As for ``CAMEO``. By default they are read where the policies were trained to find them.
    :param measures: Keys of ``info`` to sum over each episode, or a dict from each key to ``"sum"``, ``"mean"``,
        ``"last"`` or ``"max"``
    :param observation_names: For the descriptions: a name for each coordinate, or for each value of a Discrete space.
        For a Dict space, a dict of such lists. Likewise ``action_names``.
    :return: One record for each policy, in the order given
    """
    n_episodes = check_integer("n_episodes", n_episodes)
    profiler = Profiler(
        policies,
        env,
        cost=cost,
        behaviour=behaviour,
        max_episode_steps=max_episode_steps,
        seed=seed,
        action_masks=action_masks,
        measures=measures,
        observation_names=observation_names,
        action_names=action_names,
    )
    everyone = range(len(profiler.policies))
    profiler.run(everyone, n_episodes)
    return profiler.records(everyone)


def record_episodes(policies: Policies, env: AnyEnv, n_episodes: int = 1, **options: Any) -> list[list[Episode]]:
    """
    Run policies and keep every step. The arguments are those of ``profile``.

    :return: For each policy, its episodes. Their observations are the env's own, flattened.
    """
    return Profiler(policies, env, **options).keep(n_episodes)
