"""Several policies that share one network, and their critic, as a torch module."""

from itertools import pairwise

import numpy as np
import torch as th
from torch import nn

from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.copying import copier

CRITIC_WIDTHS = (64, 64)
# A standardised input is clipped to this size for learning, and to this one for the statistics.
MAX_INPUT, MAX_OUTLIER = 50.0, 20.0


class Population(nn.Module):
    """
    Each policy has its own biases in every layer. So each is a plain network, and together they span a subspace.

    The critic has two outputs: the values of the task's reward, and of the reward for being different.

    :param actor: The layout, all of whose dense layers are sampled. Its extractor is trained in place.
    :param size: The number of policies
    :param seed: Seeds the initial weights
    :param scatter: The size of each policy's own hidden biases at first
    """

    mean: th.Tensor
    variance: th.Tensor
    count: th.Tensor

    def __init__(self, actor: Actor, size: int, seed: int, scatter: float = 0.0):
        super().__init__()
        self.actor, self.size, self.extractor = actor, size, actor.extractor
        generator, width = th.Generator().manual_seed(seed), actor.n_features

        def matrix(n_in: int, n_out: int, gain: float) -> nn.Parameter:
            return nn.Parameter(nn.init.orthogonal_(th.empty(n_in, n_out), gain, generator))

        shapes = [(layer.shape[0] - 1, layer.shape[1]) for layer in actor.layers]
        gains = [2**0.5] * (len(shapes) - 1) + [0.01]
        self.weights = nn.ParameterList(matrix(*shape, gain) for shape, gain in zip(shapes, gains, strict=True))
        self.shared = nn.ParameterList(th.zeros(n_out) for _, n_out in shapes)
        self.own = nn.ParameterList(th.zeros(size, n_out) for _, n_out in shapes)
        for own in list(self.own)[:-1]:
            nn.init.normal_(own, 0, scatter, generator)
        self.log_scale = nn.Parameter(th.zeros(shapes[-1][1]))
        shapes = list(pairwise((width, *CRITIC_WIDTHS, 2)))
        self.critic_weights = nn.ParameterList(matrix(*shape, 1.0) for shape in shapes)
        self.critic_biases = nn.ParameterList(th.zeros(n_out) for _, n_out in shapes)
        self.critic_own = nn.Parameter(th.zeros(size, CRITIC_WIDTHS[0]))
        self.register_buffer("mean", th.zeros(width, dtype=th.float64))
        self.register_buffer("variance", th.ones(width, dtype=th.float64))
        self.register_buffer("count", th.zeros(()))
        self.to(actor.policy.device)

    @staticmethod
    def suits(actor: Actor) -> bool:
        """Whether every dense layer of a layout has a bias."""
        return all(layer.linear.bias is not None for layer in actor.layers)

    @property
    def standardises(self) -> bool:
        """Whether inputs go straight to the dense layers, as numbers with units."""
        return not (self.actor.embeds or self.actor.tabular)

    def standardise_by(self, mean: np.ndarray, scale: np.ndarray) -> None:
        """Start the statistics of the inputs."""
        if self.standardises:
            self.mean[:], self.variance[:] = th.tensor(mean), th.tensor(scale, dtype=th.float64).square()
            self.count.fill_(500)

    def track(self, inputs: np.ndarray) -> None:
        """Add inputs to the statistics."""
        if self.standardises:
            scale, rate = self.variance.sqrt(), len(inputs) / float(self.count.add_(len(inputs)))
            offsets = (th.as_tensor(inputs, device=scale.device) - self.mean).clamp(
                -MAX_OUTLIER * scale, MAX_OUTLIER * scale
            )
            shift = rate * offsets.mean(0)
            self.variance += rate * (offsets.square().mean(0) - self.variance) - shift.square()
            # An input that is seldom on must not be huge when it is.
            self.variance.clamp_(min=offsets.square().amax(0) / 400)
            self.mean += shift

    def prepare(self, inputs: np.ndarray) -> th.Tensor:
        """Inputs as ``forward`` takes them."""
        tensor = th.as_tensor(inputs, device=self.mean.device if not self.actor.embeds else "cpu")
        if not self.standardises:
            return tensor
        return ((tensor - self.mean) / self.variance.sqrt()).float().clamp(-MAX_INPUT, MAX_INPUT)

    def features(self, inputs: th.Tensor) -> th.Tensor:
        """What the dense layers see of prepared inputs."""
        return self.actor.embed(inputs.numpy()) if self.actor.embeds else inputs

    def act(self, features: th.Tensor, owners: th.Tensor) -> th.Tensor:
        """The outputs, where row ``i`` is seen by the policy that ``owners[i]`` marks with a 1."""
        outputs, layers = features, zip(self.weights, self.shared, self.own, strict=True)
        for module in self.actor.modules:
            if isinstance(module, nn.Linear):
                weight, shared, own = next(layers)
                outputs = _affine(outputs, weight, th.addmm(shared, owners, own))
            else:
                outputs = module(outputs)
        return outputs

    def forward(self, inputs: th.Tensor, owners: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The outputs and the two values."""
        outputs = self.act(features := self.features(inputs), owners)
        (weight, *weights), (bias, *biases) = self.critic_weights, self.critic_biases
        values = _affine(features, weight, th.addmm(bias, owners, self.critic_own))
        for weight, bias in zip(weights, biases, strict=True):
            values = th.addmm(bias, values.tanh(), weight)
        return outputs, values

    @th.no_grad()
    def export(self) -> tuple[Actor, np.ndarray]:
        """A layout with a frozen copy of any extractor, and a row of its weights for each policy."""
        actor = Actor(copier(self.actor.policy)()) if self.actor.embeds else self.actor
        rows = np.empty((self.size, actor.n_weights), np.float32)
        for index, matrices in enumerate(actor.matrices(rows)):
            weight, bias = self.weights[index].double(), (self.shared[index] + self.own[index]).double()
            if index == 0:
                weight = weight / self.variance.sqrt()[:, None]
                bias = bias - self.mean @ weight
            matrices[:, :-1], matrices[:, -1] = weight.cpu().numpy(), bias.cpu().numpy()
        return actor, rows

    @th.no_grad()
    def pull(self, laggards: np.ndarray, leader: int, rate: float) -> None:
        """Move some policies this share of the way to another."""
        for own in (*self.own, self.critic_own):
            own[laggards] += rate * (own[leader] - own[laggards])

    @th.no_grad()
    def start_from(self, weights: np.ndarray) -> None:
        """Make every policy the one with these weights."""
        for index, matrix in enumerate(self.actor.matrices(weights)):
            weight, bias = th.tensor(matrix, dtype=th.float64, device=self.mean.device).split(len(matrix) - 1)
            if index == 0:
                weight, bias = weight * self.variance.sqrt()[:, None], bias + self.mean @ weight
            self.weights[index][:], self.shared[index][:] = weight, bias[0]


def _affine(values: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> th.Tensor:
    """One-dimensional ``values`` are state indices."""
    return bias + weight[values] if values.ndim == 1 else th.addmm(bias, values, weight)
