"""A policy seen as a shared encoder and a flat vector of sampled weights."""

from typing import Any, NamedTuple, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_cameo.policies.acting_path import acting_path
from sb3_cameo.policies.arrays import ArrayFunction, array_functions, flattener, in_turn, pack, unpack
from sb3_cameo.policies.policies import CameoPolicy
from sb3_cameo.policies.spaces import action_decoder, sample_batch


class Layer(NamedTuple):
    """
    A sampled linear layer, stored as an (inputs + 1, outputs) matrix whose last row is the bias.

    ``modules`` are what follows it, and ``activations`` are the same for NumPy.
    """

    linear: nn.Linear
    span: slice
    shape: tuple[int, int]
    modules: list[nn.Module]
    activations: list[ArrayFunction]


class Network:
    """
    A layout: splits a policy into a *trunk*, which all policies of the layout share, and the dense layers after it.

    ``encode`` turns observations into *inputs*: flat vectors or, when the policy is ``tabular``, state indices. It
    applies an extractor only if that has no weights, so inputs mean the same however far an extractor is trained.

    To ask what given weights would do, use ``outputs`` and ``decode``.

    :param policy: The policy. ``load`` writes into it.
    :param last_layer_only: Whether the hidden layers are shared too
    """

    def __init__(self, policy: BasePolicy, last_layer_only: bool = False):
        policy.set_training_mode(False)
        self.policy = policy
        self.last_layer_only = last_layer_only
        self.extractor, modules, self.squash = acting_path(policy)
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
                self.layers.append(Layer(module, span, shape, [], []))
                self.n_weights = span.stop
            else:
                self.layers[-1].modules.append(module)
                self.layers[-1].activations.extend(array_functions([module]))
        self.n_features = cast(nn.Linear, modules[linears[0]]).in_features
        self.decode = action_decoder(policy.action_space, self.squash)

        space = policy.observation_space
        flattens = type(self.extractor) in (FlattenExtractor, CombinedExtractor)
        self._flatten = pack if self.embeds else flattener(space) if flattens else None
        self.n_inputs = pack(sample_batch(space)).shape[1] if self.embeds else self.n_features
        #: Whether inputs are state indices, and whether the first sampled layer is a table with a row for each.
        self.indexed = flattens and isinstance(space, spaces.Discrete)
        self.tabular = self.indexed and not last_layer_only
        self._first_state = int(space.start) if isinstance(space, spaces.Discrete) else 0
        if self.indexed and last_layer_only:
            self._trunk.insert(0, lambda states: (states[..., None] == np.arange(self.n_inputs)).astype(np.float32))
            self.has_trunk = True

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
        return self.encode(sample_batch(self.policy.observation_space))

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
        return self.forward(weights, self.trunk(inputs), n_layers)

    def forward(self, weights: Any, values: Any, n_layers: int | None = None) -> Any:
        """As ``outputs``, from what the trunk gives. It takes NumPy arrays, or tensors on any device."""
        for matrices, layer in zip(self.matrices(weights), self.layers[:n_layers], strict=False):
            if self.tabular and layer is self.layers[0]:
                values = matrices[np.arange(len(matrices))[:, None], values] + matrices[:, -1:]
            else:
                values = values @ matrices[:, :-1] + matrices[:, -1:]
            if isinstance(values, np.ndarray):
                values = in_turn(layer.activations, values)
            else:
                values = in_turn(layer.modules, values.flatten(0, 1)).unflatten(0, values.shape[:2])
        return values

    def last_hidden(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """What the last layer of one policy sees, with a final column for its bias."""
        hidden = self.outputs(weights[None], inputs[None], -1)[0]
        return np.column_stack([hidden, np.full(len(hidden), self.layers[-1].linear.bias is not None)])

    def read(self) -> np.ndarray:
        """The policy's present weights."""
        weights = np.zeros(self.n_weights, np.float32)
        for matrix, layer in zip(self.matrices(weights), self.layers, strict=True):
            matrix[:-1] = layer.linear.weight.detach().cpu().numpy().T
            if layer.linear.bias is not None:
                matrix[-1] = layer.linear.bias.detach().cpu().numpy()
        return weights

    def load(self, weights: np.ndarray) -> None:
        """Copy ``weights`` into the policy."""
        for matrix, layer in zip(self.matrices(weights), self.layers, strict=True):
            layer.linear.weight.data.copy_(th.from_numpy(matrix[:-1].T))
            if layer.linear.bias is not None:
                layer.linear.bias.data.copy_(th.from_numpy(matrix[-1]))
