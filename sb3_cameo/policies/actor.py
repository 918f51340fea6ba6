"""A policy seen as a shared encoder and a flat vector of sampled weights."""

import copy
import pickle
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import cloudpickle
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_cameo.policies.anatomy import dissect
from sb3_cameo.policies.arrays import ArrayFunction, array_functions, flattener, in_turn, pack, unpack
from sb3_cameo.policies.batch import PolicyBatch
from sb3_cameo.policies.copying import copier
from sb3_cameo.policies.policies import CameoPolicy
from sb3_cameo.policies.spaces import action_decoder


class Layer(NamedTuple):
    """A sampled linear layer, stored as an (inputs + 1, outputs) matrix whose last row is the bias."""

    linear: nn.Linear
    span: slice
    shape: tuple[int, int]
    activations: list[ArrayFunction]


class Actor:
    """
    A layout: splits a policy into a *trunk*, which all policies of the layout share, and the dense layers after it.

    ``encode`` turns observations into *inputs*: flat vectors or, when the policy is ``tabular``, state indices. It
    applies an extractor only if that has no weights, so inputs mean the same however far an extractor is trained.

    The step path is ``encode``, then a ``batch``. To ask what given weights would do, use ``outputs`` and ``decode``.

    :param policy: The policy. ``load`` writes into it.
    :param last_layer_only: Whether the hidden layers are shared too
    """

    def __init__(self, policy: BasePolicy, last_layer_only: bool = False):
        policy.set_training_mode(False)
        self.policy = policy
        self.last_layer_only = last_layer_only
        self.extractor, modules, self.squash = dissect(policy)
        linears = [index for index, module in enumerate(modules) if isinstance(module, nn.Linear)]
        first = linears[-1] if last_layer_only else linears[0]
        #: Whether the extractor has weights, and so is part of the trunk.
        self.embeds = next(self.extractor.parameters(), None) is not None
        self._trunk = [self._embed] * self.embeds + array_functions(modules[:first])
        self.has_trunk = bool(self._trunk)
        self.modules = modules[first:]
        self.layers: list[Layer] = []
        self.n_weights = 0
        for module in self.modules:
            if isinstance(module, nn.Linear):
                shape = (module.in_features + 1, module.out_features)
                span = slice(self.n_weights, self.n_weights + shape[0] * shape[1])
                self.layers.append(Layer(module, span, shape, []))
                self.n_weights = span.stop
            else:
                self.layers[-1].activations.extend(array_functions([module]))
        self.n_features = cast(nn.Linear, modules[linears[0]]).in_features
        self.decode = action_decoder(policy.action_space, self.squash)

        space = policy.observation_space
        flattens = type(self.extractor) in (FlattenExtractor, CombinedExtractor)
        self._flatten = pack if self.embeds else flattener(space) if flattens else None
        self.n_inputs = pack(_sample_batch(space)).shape[1] if self.embeds else self.n_features
        #: Whether inputs are state indices, and whether the first sampled layer is a table with a row for each.
        self.indexed = flattens and isinstance(space, spaces.Discrete)
        self.tabular = self.indexed and not last_layer_only
        self._first_state = int(space.start) if isinstance(space, spaces.Discrete) else 0
        if self.indexed and last_layer_only:
            self._trunk.insert(0, lambda states: (states[..., None] == np.arange(self.n_inputs)).astype(np.float32))
            self.has_trunk = True

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (self._pickled, self.last_layer_only)

    @cached_property
    def _pickled(self) -> bytes:
        """Workers get an actor with many jobs, so it is pickled once."""
        return cloudpickle.dumps(copier(self.policy)().cpu())

    def encode(self, observations: Any) -> np.ndarray:
        """Turn a batch of observations into inputs. The result may share memory with its argument."""
        if self.indexed:
            return observations - self._first_state if self._first_state else observations
        if self._flatten is not None:
            return self._flatten(observations)
        with th.no_grad():
            return self._extract(observations).cpu().numpy()

    def sample_inputs(self) -> np.ndarray:
        """The inputs of a few arbitrary observations, the same each time."""
        return self.encode(_sample_batch(self.policy.observation_space))

    def embed(self, inputs: np.ndarray) -> th.Tensor:
        """What an extractor with weights makes of a batch of inputs."""
        return self._extract(unpack(inputs, self.policy.observation_space))

    def _extract(self, observations: Any) -> th.Tensor:
        # ActorCriticPolicy's override returns the critic's features too.
        owner = CameoPolicy if isinstance(self.policy, CameoPolicy) else BaseModel
        return owner.extract_features(self.policy, obs_as_tensor(observations, self.policy.device), self.extractor)  # type: ignore[arg-type]

    @th.no_grad()
    def _embed(self, inputs: np.ndarray) -> np.ndarray:
        return self.embed(inputs.reshape(-1, inputs.shape[-1])).cpu().numpy().reshape(*inputs.shape[:-1], -1)

    def trunk(self, inputs: np.ndarray) -> np.ndarray:
        """What the first sampled layer sees: the inputs, after any extractor and shared hidden layers."""
        return in_turn(self._trunk, inputs)

    def matrices(self, weights: np.ndarray) -> list[np.ndarray]:
        """Views of ``weights`` (..., n_weights), one matrix for each layer."""
        return [weights[..., layer.span].reshape(*weights.shape[:-1], *layer.shape) for layer in self.layers]

    def outputs(self, weights: np.ndarray, inputs: np.ndarray, n_layers: int | None = None) -> np.ndarray:
        """
        The last layer's outputs when policy ``weights[i]`` sees each of ``inputs[i]``.

        :param n_layers: If given, stop after this many sampled layers. A negative number counts from the end.
        """
        values = self.trunk(inputs)
        for matrices, layer in zip(self.matrices(weights), self.layers[:n_layers], strict=False):
            if self.tabular and layer is self.layers[0]:
                values = matrices[np.arange(len(matrices))[:, None], values] + matrices[:, -1:]
            else:
                values = values @ matrices[:, :-1] + matrices[:, -1:]
            values = in_turn(layer.activations, values)
        return values

    def last_hidden(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """What the last layer of one policy sees, with a final column for its bias."""
        hidden = self.outputs(weights[None], inputs[None], -1)[0]
        return np.column_stack([hidden, np.full(len(hidden), self.layers[-1].linear.bias is not None)])

    def batch(self, width: int) -> PolicyBatch:
        """Room for ``width`` policies that act together, one step after another."""
        return PolicyBatch(self, width)

    def read(self) -> np.ndarray:
        """The policy's present weights."""
        weights = np.zeros(self.n_weights, np.float32)
        for matrix, layer in zip(self.matrices(weights), self.layers, strict=True):
            matrix[:-1] = layer.linear.weight.detach().cpu().numpy().T
            if layer.linear.bias is not None:
                matrix[-1] = layer.linear.bias.detach().cpu().numpy()
        return weights

    def shared_weights(self) -> np.ndarray:
        """The weights on the acting path that are not sampled."""
        sampled = {layer.linear for layer in self.layers}
        modules = [self.extractor, *(module for module in dissect(self.policy).modules if module not in sampled)]
        tensors = [tensor for module in modules for tensor in module.state_dict().values()]
        return np.concatenate([[], *(tensor.cpu().numpy().ravel() for tensor in tensors)])

    def is_like(self, other: Actor) -> bool:
        """Whether weights mean the same in this layout as in another of its kind."""
        shapes = ([layer.shape for layer in actor.layers] for actor in (self, other))
        return next(shapes) == next(shapes) and np.array_equal(self.shared_weights(), other.shared_weights())

    def load(self, weights: np.ndarray) -> None:
        """Copy ``weights`` into the policy."""
        for matrix, layer in zip(self.matrices(weights), self.layers, strict=True):
            layer.linear.weight.data.copy_(th.from_numpy(matrix[:-1].T))
            if layer.linear.bias is not None:
                layer.linear.bias.data.copy_(th.from_numpy(matrix[-1]))

    def export(self, weights: np.ndarray) -> BasePolicy:
        """An independent policy with these weights."""
        return self.export_all([weights])[0]

    def export_all(self, weights: Iterable[np.ndarray]) -> list[BasePolicy]:
        """An independent policy for each of these weight vectors. Each after the first costs far less."""
        mould = Actor(copier(self.policy)(), self.last_layer_only)
        make_copy, policies = copier(mould.policy), []
        for vector in weights:
            mould.load(vector)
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
        batch = _sample_batch(space)
        inputs = probe.encode(batch)
        features = probe.embed(inputs) if self.embeds else inputs
        if not self.indexed and features.shape[1:] != (self.n_features,):
            raise ValueError(
                f"{name}'s dense layers take {self.n_features} inputs, but its features extractor gives "
                f"{tuple(features.shape[1:])}. Check features_dim. Recurrent policies are not supported."
            )
        actions = probe.decode(probe.outputs(probe.read()[None], inputs[None])[0])
        expected, _ = probe.policy.predict(batch, deterministic=True)
        if not _close(actions, expected):
            raise ValueError(
                f"{name}.predict is not a features extractor followed by dense layers, so CAMEO cannot sample it. "
                "Recurrent policies and policies that override the forward pass are not supported."
            )


@lru_cache(maxsize=32)
def _revive(policy: bytes, last_layer_only: bool) -> Actor:
    return Actor(pickle.loads(policy), last_layer_only)


def act_alike(first: BasePolicy, second: BasePolicy) -> bool:
    """Whether two policies take the same deterministic actions on some random observations."""
    batch = _sample_batch(first.observation_space)
    return _close(first.predict(batch, deterministic=True)[0], second.predict(batch, deterministic=True)[0])


def _close(actions: np.ndarray, expected: np.ndarray) -> bool:
    return bool(np.abs(actions - expected).max() <= 1e-2 * max(np.abs(expected).max(), 1e-6))


def _sample_batch(space: spaces.Space) -> Any:
    space = copy.deepcopy(space)
    space.seed(0)
    samples = [_tame_sample(space) for _ in range(8)]
    if isinstance(space, spaces.Dict):
        return {key: np.stack([sample[key] for sample in samples]) for key in space}
    return np.stack(samples)


def _tame_sample(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _tame_sample(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return space.np_random.normal(size=space.shape).astype(space.dtype)
    return space.sample()
