"""A policy's layout, as the search holds it: it can be run in batches, exported and sent to workers."""

import pickle
import warnings
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from sb3_cameo.policies.acting_path import acting_path
from sb3_cameo.policies.batch import PolicyBatch
from sb3_cameo.policies.copying import copier
from sb3_cameo.policies.masks import MaskSource, UnmaskedWarning, mask_source_of
from sb3_cameo.policies.network import Network
from sb3_cameo.policies.policies import CameoPolicy
from sb3_cameo.policies.spaces import sample_batch


class Actor(Network):
    """A ``Network``, and what is made from it. The step path is ``encode``, then a ``batch``."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (self._pickled, self.last_layer_only)

    @cached_property
    def _pickled(self) -> bytes:
        """Workers get an actor with many jobs, so it is pickled once."""
        return cloudpickle.dumps(copier(self.policy)().cpu())

    @property
    def mask_source(self) -> MaskSource:
        """Where a runner of this layout reads the env's action masks."""
        return mask_source_of(self.policy)

    def batch(self, width: int) -> PolicyBatch:
        """Room for ``width`` policies that act together, one step after another."""
        return PolicyBatch(self, width)

    def shared_weights(self) -> np.ndarray:
        """The weights on the acting path that are not sampled."""
        sampled = {layer.linear for layer in self.layers}
        modules = [self.extractor, *(module for module in acting_path(self.policy).modules if module not in sampled)]
        tensors = [tensor for module in modules for tensor in module.state_dict().values()]
        return np.concatenate([[], *(tensor.cpu().numpy().ravel() for tensor in tensors)])

    def is_like(self, other: Actor) -> bool:
        """Whether weights mean the same in this layout as in another of its kind."""
        shapes = ([layer.shape for layer in actor.layers] for actor in (self, other))
        return next(shapes) == next(shapes) and np.array_equal(self.shared_weights(), other.shared_weights())

    def export(self, weights: np.ndarray) -> BasePolicy:
        """An independent policy with these weights."""
        return self.export_all([weights])[0]

    def export_all(self, weights: Iterable[np.ndarray]) -> list[BasePolicy]:
        """An independent policy for each of these weight vectors. Each after the first costs far less."""
        template = Actor(copier(self.policy)(), self.last_layer_only)
        make_copy, policies = copier(template.policy), []
        for vector in weights:
            template.load(vector)
            policies.append(make_copy())
        return policies

    def check_against_predict(self) -> None:
        """Refuse a policy whose ``predict`` does something that the batched pass does not."""
        space = self.policy.observation_space
        name = type(self.policy).__name__
        parts = [*(space.spaces.values() if isinstance(space, spaces.Dict) else [space]), self.policy.action_space]
        if not isinstance(self.policy, CameoPolicy) and any(np.any(getattr(part, "start", 0)) for part in parts):
            raise ValueError(f"{name} does not support spaces with a nonzero start. Use one of CAMEO's own policies.")
        action_space = self.policy.action_space
        if self.policy.squash_output and isinstance(action_space, spaces.Box) and not action_space.is_bounded():
            raise ValueError(f"{name} cannot squash unbounded actions: pass squash_output=False in policy_kwargs.")
        weights = np.random.default_rng(0).normal(0, 0.3, self.n_weights).astype(np.float32)
        probe = Actor(self.export(weights), self.last_layer_only)
        batch = sample_batch(space)
        inputs = probe.encode(batch)
        features = probe.embed(inputs) if self.embeds else inputs
        if not self.indexed and features.shape[1:] != (self.n_features,):
            raise ValueError(
                f"{name}'s dense layers take {self.n_features} inputs, but its features extractor gives "
                f"{tuple(features.shape[1:])}. Check features_dim. Recurrent policies are not supported."
            )
        actions = probe.decode(probe.outputs(probe.read()[None], inputs[None])[0])
        if not _close(actions, _unmasked_actions(probe.policy, batch)):
            raise ValueError(
                f"{name}.predict is not a features extractor followed by dense layers, so CAMEO cannot sample it. "
                "Recurrent policies and policies that override the forward pass are not supported."
            )


@lru_cache(maxsize=32)
def _revive(policy: bytes, last_layer_only: bool) -> Actor:
    return Actor(pickle.loads(policy), last_layer_only)


def act_alike(first: BasePolicy, second: BasePolicy) -> bool:
    """Whether two policies take the same deterministic actions on some random observations."""
    batch = sample_batch(first.observation_space)
    return _close(_unmasked_actions(first, batch), _unmasked_actions(second, batch))


def _unmasked_actions(policy: BasePolicy, batch: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=UnmaskedWarning):
        return policy.predict(batch, deterministic=True)[0]


def _close(actions: np.ndarray, expected: np.ndarray) -> bool:
    return bool(np.abs(actions - expected).max() <= 1e-2 * max(np.abs(expected).max(), 1e-6))
