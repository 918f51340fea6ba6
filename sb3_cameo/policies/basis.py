"""The coordinates in which chains move."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from gymnasium import spaces

from sb3_cameo.policies.actor import Actor

# Lets a prior draw reach the ends of a squashed action range.
BOX_OUTPUT_GAIN = 2.0
# The bend of a nearly linear policy.
LINEAR_BEND = 0.1
# An input this many times the usual size, as when a simulator blows up, says nothing of the others.
ABSURD = 1e4


def input_statistics(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a positive scale for each input, whatever its unit."""
    inputs = inputs.astype(np.float64)
    sizes = np.abs(inputs).max(1)
    if (usual := np.quantile(sizes, 0.9)) > 0:
        inputs = inputs[sizes <= ABSURD * usual]
    mean, extent = inputs.mean(0), np.ptp(inputs, axis=0)
    # The floors tame rare spikes, and keep float32 rounding small once the mean is folded into the bias.
    scale = np.maximum.reduce([inputs.std(0), extent / 10, np.abs(mean) * 1e-4])
    return mean, np.where(extent > 0, scale, np.maximum(np.abs(mean), 1))


@dataclass(frozen=True)
class Basis:
    """
    Maps *positions*, on which the prior is defined, to a policy's weights.

    A position of independent standard normals gives each unit an input of about unit size. Standardising is folded
    into the first layer, so weights keep their meaning under any basis.

    :param actor: The policy's layout
    :param mean: Centre of each of the first sampled layer's inputs
    :param scale: Their scales
    :param origin: The weights at position zero
    :param gain: Size of a unit step, relative to a prior draw
    :param bend: Multiplies the first layer and divides the second. A small one makes tanh units nearly linear.
    """

    actor: Actor
    mean: np.ndarray
    scale: np.ndarray
    origin: np.ndarray
    gain: float = 1.0
    bend: float = 1.0

    @classmethod
    def unit(cls, actor: Actor) -> Basis:
        """The basis for inputs that are already standard."""
        width = actor.layers[0].shape[0] - 1
        return cls(actor, np.zeros(width), np.ones(width), np.zeros(actor.n_weights, np.float32))

    @classmethod
    def standardising(cls, actor: Actor, inputs: np.ndarray) -> Basis:
        """The basis for inputs like these."""
        unit = cls.unit(actor)
        return unit if actor.tabular else cls(actor, *input_statistics(actor.trunk(inputs)), unit.origin)

    @classmethod
    def around(cls, actor: Actor, weights: np.ndarray, inputs: np.ndarray) -> Basis:
        """The basis centred on trained weights, in which a prior draw changes the outputs by their own spread."""
        outputs = actor.outputs(weights[None], inputs[None])[0]
        if isinstance(actor.policy.action_space, spaces.Box):
            spread = float(np.sqrt(np.square(outputs).mean())) / BOX_OUTPUT_GAIN
        else:
            # Only differences between a choice's outputs decide it, and Q values share a large offset.
            spread = float((outputs - outputs.mean(1, keepdims=True) * (outputs.shape[1] > 1)).std())
        mean, scale = input_statistics(actor.trunk(inputs))
        if actor.last_layer_only:
            # A hidden unit that was nearly still on these inputs may swing widely on others.
            scale = np.maximum(scale, np.median(scale))
        return cls(actor, mean, scale, weights, spread or 1.0)

    @cached_property
    def factors(self) -> np.ndarray:
        """How far each weight moves for a unit step in its coordinate; zero for a bias that does not exist."""
        factors = np.empty(self.actor.n_weights)
        matrices = self.actor.matrices(factors)
        for matrix, layer in zip(matrices, self.actor.layers, strict=True):
            matrix[:] = self.gain / np.sqrt(len(matrix))
            matrix[-1] *= layer.linear.bias is not None
        if self.actor.tabular:
            matrices[0][:-1] = self.gain
        if self.bend != 1:
            matrices[0] *= self.bend
            matrices[1][:-1] /= self.bend
        matrices[0][:-1] /= self.scale[:, None]
        if isinstance(self.actor.policy.action_space, spaces.Box):
            matrices[-1] *= BOX_OUTPUT_GAIN
        return factors

    @cached_property
    def variants(self) -> list[Basis]:
        """This basis and, if the first layer feeds tanh units, one for nearly linear policies."""
        actor = self.actor
        bends = not actor.tabular and len(actor.layers) > 1 and actor.layers[0].activations == [np.tanh]
        return [self, replace(self, bend=LINEAR_BEND)] if bends else [self]

    def nearest_variants(self, weights: np.ndarray) -> np.ndarray:
        """For each row of weights, the index of the variant in which its first layer is nearest to unit size."""
        sizes = np.square(self.to_positions(weights)[:, self.actor.layers[0].span]).mean(1)
        return (sizes < LINEAR_BEND) * (len(self.variants) - 1)

    def to_weights(self, positions: np.ndarray) -> np.ndarray:
        """The weights at each row of ``positions``."""
        return (self._shift_bias(positions * self.factors, -1) + self.origin).astype(np.float32)

    def to_positions(self, weights: np.ndarray) -> np.ndarray:
        """The inverse of ``to_weights``."""
        offsets = self._shift_bias(weights.astype(np.float64) - self.origin, 1)
        return offsets / np.where(self.factors > 0, self.factors, 1)

    def _shift_bias(self, offsets: np.ndarray, sign: int) -> np.ndarray:
        if self.actor.layers[0].linear.bias is not None and not self.actor.tabular:
            first = self.actor.matrices(offsets)[0]
            first[..., -1, :] += sign * (self.mean @ first[..., :-1, :])
        return offsets
