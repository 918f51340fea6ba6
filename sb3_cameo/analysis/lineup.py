"""Any mix of SB3 models and policies, presented to the rollout engine as one actor."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_cameo.cameo import CAMEO
from sb3_cameo.policies import CameoPolicy
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.dense import Rows
from sb3_cameo.policies.masks import MaskFormat, MaskSource, mask_source_of
from sb3_cameo.rollouts.infos import take
from sb3_cameo.rollouts.masking import MaskSetting, find_masks
from sb3_cameo.rollouts.normalization import Normalizer, covers, normalizer_of, trained_with, with_frozen_copy
from sb3_cameo.rollouts.stacks import wrappers_of

#: Something with SB3's ``predict``, or a pair of that and its ``VecNormalize``; or a sequence or dict of these.
Policies = Any
# From a batch of observations, and any action masks, to their actions.
Act = Callable[[Any, np.ndarray | None], np.ndarray]


def name_policies(policies: Policies) -> tuple[list[Any], list[str]]:
    """The policies as a list, and their names: a dict's keys, or else empty."""
    if isinstance(policies, Mapping):
        items, names = list(policies.values()), [str(name) for name in policies]
    else:
        single = not isinstance(policies, Sequence) or isinstance(policies, str) or _is_pair(policies)
        items = [policies] if single else list(policies)
        names = [""] * len(items)
    if not items:
        raise ValueError("There are no policies to run.")
    for item in items:
        if not hasattr(item[0] if _is_pair(item) else item, "predict"):
            raise ValueError(
                f"Each policy must have SB3's predict(), or be a (policy, VecNormalize) pair; got {item!r}"
            )
    return items, names


def share_normalization(policies: Sequence[Any], env: VecEnv) -> tuple[list[tuple[Any, VecNormalize | None]], VecEnv]:
    """
    Decide where observations are normalised, so that they never are twice.

    :return: Each policy with the statistics to apply for it, and the env. That is given the statistics instead if
        they belong beneath one of its wrappers.
    """
    predictors = [item[0] if _is_pair(item) else item for item in policies]
    if (own := normalizer_of(env)) is not None:
        if any(_is_pair(item) and _normalizer(item) and item[1] is not own.wrapper for item in policies):
            raise ValueError(
                "Observations would be normalised twice: with (policy, VecNormalize) pairs, pass a raw env."
            )
        return [(predictor, None) for predictor in predictors], env
    normalizers = [_normalizer(item) for item in policies]
    wrappers = [normalizer and normalizer.wrapper for normalizer in normalizers]
    for normalizer in filter(None, normalizers):
        buried = {type(wrapper).__name__ for wrapper in wrappers_of(env)}.intersection(normalizer.obstacles)
        if buried or not covers(normalizer.wrapper, env.observation_space):
            env = with_frozen_copy(env, normalizer)
            if any(wrapper is not normalizer.wrapper for wrapper in wrappers):
                raise ValueError(
                    "A policy's VecNormalize belongs beneath the env's other wrappers, where it would act for every "
                    "policy. Run the policies that have other statistics in a call of their own."
                )
            return [(predictor, None) for predictor in predictors], env
    return list(zip(predictors, wrappers, strict=True)), env


class Lineup:
    """
    Stands in for an ``Actor``. A job's weights are two numbers: which policy, and a serial number of the episode.

    Policies that share a layout act through one batched pass, and any other through its ``predict``. The engine's
    inputs are the env's own observations, flattened, so that the episodes of different policies can be compared.

    :param policies: As ``share_normalization`` lists them
    :param env: The envs
    :param action_masks: As for ``CAMEO``. With ``"auto"``, a policy that was trained under masks says where they are.
    """

    n_weights = 2

    def __init__(
        self, policies: Sequence[tuple[Any, VecNormalize | None]], env: VecEnv, action_masks: MaskSetting = "auto"
    ):
        self.mask_source = find_masks(env, action_masks, _trained_with_masks(policies))
        self.space, self.action_space = env.observation_space, env.action_space
        self.policy = SimpleNamespace(observation_space=self.space, action_space=self.action_space)
        self.tabular = self.indexed = isinstance(self.space, spaces.Discrete)
        self.n_inputs = spaces.flatdim(self.space)
        #: Each group, under the index of its first policy.
        self.groups: dict[int, _Layout | _Predictor] = {}
        self.group_of = np.arange(len(policies))
        layouts: dict[Any, tuple[int, _Layout]] = {}
        for index, (predictor, normalizer) in enumerate(policies):
            _check_spaces(predictor, env)
            actor = _actor(predictor)
            key = actor and (_signature(actor), id(normalizer))
            if actor is None or (key not in layouts and not _agrees_with_predict(actor)):
                self.groups[index] = _Predictor(predictor, normalizer, env.action_space)
                continue
            if key not in layouts:
                self.groups[index] = layout = _Layout(actor, normalizer)
                layouts[key] = index, layout
            self.group_of[index], layout = layouts[key]
            layout.weights[index] = actor.read()

    def encode(self, observations: Any) -> np.ndarray:
        """Flatten a batch of observations, or count Discrete ones from zero."""
        if isinstance(self.space, spaces.Discrete):
            return observations - self.space.start
        if isinstance(self.space, spaces.Box):
            return observations.reshape(len(observations), -1)
        if isinstance(observations, dict):
            observations = [
                dict(zip(observations, row, strict=True)) for row in zip(*observations.values(), strict=True)
            ]
        return np.array([spaces.flatten(self.space, row) for row in observations])

    def restore(self, inputs: np.ndarray) -> Any:
        """The inverse of ``encode``."""
        if isinstance(self.space, spaces.Discrete):
            return inputs + self.space.start
        if isinstance(self.space, spaces.Box):
            return inputs.reshape(-1, *self.space.shape)
        rows = [spaces.unflatten(self.space, row) for row in inputs]
        if isinstance(self.space, spaces.Dict):
            return {key: np.array([row[key] for row in rows]) for key in self.space}
        return np.array(rows)

    def batch(self, width: int) -> _LineupBatch:
        """As ``Actor.batch``."""
        return _LineupBatch(self, width)


class _LineupBatch:
    """Stands in for a ``PolicyBatch``: each group of policies acts for the envs that run one of them."""

    def __init__(self, lineup: Lineup, width: int):
        self._lineup, self._jobs = lineup, np.zeros((width, Lineup.n_weights), int)
        self._plan: list[tuple[Rows, Act]] = []

    def set(self, rows: Rows, jobs: np.ndarray) -> None:
        self._jobs[rows], self._plan = jobs, []

    def act(self, inputs: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        lineup, space = self._lineup, self._lineup.action_space
        # A batch of one may be given its row alone.
        inputs = np.reshape(inputs, -1 if lineup.tabular else (len(self._jobs), -1))
        if not self._plan:
            assigned = lineup.group_of[self._jobs[:, 0]]
            for group in (present := set(assigned.tolist())):
                rows: Rows = np.flatnonzero(assigned == group) if len(present) > 1 else slice(None)
                self._plan.append((rows, lineup.groups[group].assign(self._jobs[rows])))
        actions = np.empty((len(self._jobs), *(space.shape or ())), space.dtype)
        for rows, act in self._plan:
            actions[rows] = act(lineup.restore(inputs[rows]), None if masks is None else masks[rows])
        return actions


class _Layout:
    """Policies that differ only in the weights of their dense layers."""

    def __init__(self, actor: Actor, normalizer: VecNormalize | None):
        self.actor, self.normalize = actor, _normalizing(normalizer)
        self.weights: dict[int, np.ndarray] = {}
        self._batch, self._assigned = actor.batch(1), np.array([-1])

    def assign(self, jobs: np.ndarray) -> Act:
        """How these jobs' policies act, until the next call."""
        indices = jobs[:, 0].copy()
        if len(indices) != len(self._assigned):
            self._batch, self._assigned = self.actor.batch(len(indices)), np.full(len(indices), -1)
        for row in np.flatnonzero(indices != self._assigned).tolist():
            self._batch.set(row, self.weights[indices[row]])
        self._assigned = indices
        return lambda observations, masks: self._batch.act(self.actor.encode(self.normalize(observations)), masks)


class _Predictor:
    """One policy behind its ``predict``. If that returns a state, each episode keeps its own."""

    def __init__(self, predictor: Any, normalizer: VecNormalize | None, action_space: spaces.Space):
        self.predictor, self.normalize, self._action_space = predictor, _normalizing(normalizer), action_space
        self.recurrent: bool | None = None
        self.states: dict[int, Any] = {}

    def assign(self, jobs: np.ndarray) -> Act:
        """As ``_Layout.assign``."""
        serials = jobs[:, 1].tolist()
        self.states = {serial: self.states.get(serial) for serial in serials}

        def act(batch: Any, masks: np.ndarray | None) -> np.ndarray:
            batch = self.normalize(batch)
            if not self.recurrent:
                actions, state = self._predict(masks, batch)
                self.recurrent = state is not None
            if self.recurrent:
                actions = np.concatenate([self._recur(batch, masks, *pair) for pair in enumerate(serials)])
            if masks is not None and not MaskFormat(self._action_space).allows(masks, actions):
                raise ValueError(
                    f"A {type(self.predictor).__name__} chose an action that the env's mask forbids. Its predict() "
                    "must take action_masks and obey them, as MaskablePPO's does."
                )
            return actions

        return act

    @cached_property
    def _takes_masks(self) -> bool:
        return "action_masks" in inspect.signature(self.predictor.predict).parameters

    def _predict(self, masks: np.ndarray | None, *arguments: Any) -> Any:
        options = {"action_masks": masks} if masks is not None and self._takes_masks else {}
        return self.predictor.predict(*arguments, deterministic=True, **options)

    def _recur(self, batch: Any, masks: np.ndarray | None, row: int, serial: int) -> np.ndarray:
        state, mask = self.states[serial], None if masks is None else masks[[row]]
        action, self.states[serial] = self._predict(mask, take(batch, [row]), state, np.array([state is None]))
        return action


def _trained_with_masks(policies: Sequence[tuple[Any, VecNormalize | None]]) -> MaskSource:
    sources = {mask_source_of(each.policy if isinstance(each, BaseAlgorithm) else each) for each, _ in policies}
    return "info" if "info" in sources else "method" if "method" in sources else None


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and (item[1] is None or isinstance(item[1], VecNormalize))


def _normalizer(item: Any) -> Normalizer | None:
    if _is_pair(item):
        return Normalizer(item[1]) if item[1] is not None and item[1].norm_obs else None
    return trained_with(item) if isinstance(item, BaseAlgorithm) else None


def _normalizing(normalizer: VecNormalize | None) -> Callable[[Any], Any]:
    return (lambda batch: batch) if normalizer is None else normalizer.normalize_obs


def _outline(space: spaces.Space) -> Any:
    """What two spaces must share for a policy to run on both. A changed env may well have other bounds."""
    if isinstance(space, spaces.Dict):
        return {key: _outline(part) for key, part in space.items()}
    return space.shape if isinstance(space, spaces.Box) else repr(space)


def _check_spaces(predictor: Any, env: VecEnv) -> None:
    for name in ("observation", "action"):
        own, given = getattr(predictor, f"{name}_space", None), getattr(env, f"{name}_space")
        if own is not None and _outline(own) != _outline(given):
            raise ValueError(
                f"This {type(predictor).__name__} has the {name} space {own}, but the env has {given}. "
                "Wrap the env as it was wrapped in training."
            )


def _actor(predictor: Any) -> Actor | None:
    """The layout of a policy that the batched pass may be able to run."""
    if isinstance(predictor, BaseAlgorithm) and type(predictor).predict in (BaseAlgorithm.predict, CAMEO.predict):
        predictor = predictor.policy
    if not isinstance(predictor, BasePolicy) or type(predictor).predict not in (
        BasePolicy.predict,
        CameoPolicy.predict,
    ):
        return None
    try:
        return Actor(predictor)
    except ValueError:
        return None


def _signature(actor: Actor) -> tuple[Any, ...]:
    """Equal for two policies that can share a batch."""
    policy = actor.policy
    traits = (policy, policy.action_space, policy.features_extractor_kwargs, policy.normalize_images)
    return type(policy), repr(traits), actor.squash, actor.shared_weights().tobytes()


def _agrees_with_predict(actor: Actor) -> bool:
    try:
        actor.check_against_predict()
    except ValueError:
        return False
    return True
