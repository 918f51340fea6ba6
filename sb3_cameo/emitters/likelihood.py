"""The probability of the actions that noisy policies took, in any action space."""

import math

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_cameo.policies.masks import apply_masks
from sb3_cameo.policies.spaces import choices, squashing

# Beyond this, float32 cannot tell one input of tanh from another.
MAX_UNSQUASHED = 6.0
# The size of the logit of an action that a mask rules out. It is finite, so that gradients are.
FORBIDDEN = 1e4


class Likelihood:
    """
    Matches ``PolicyBatch``'s noise. A Box action at a bound has the mass of the whole tail (Fujita and Maeda, 2018).

    :param squash: Whether bounded Box actions go through tanh
    """

    def __init__(self, space: spaces.Space, squash: bool):
        self.space, self.continuous = space, isinstance(space, spaces.Box)
        if isinstance(space, spaces.Box):
            self._squashed, self._middle, self._half_width = squashing(space, squash)
            self._low = np.where(self._squashed, -MAX_UNSQUASHED, space.low.ravel())
            self._high = np.where(self._squashed, MAX_UNSQUASHED, space.high.ravel())
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            self._sizes, self._start = choices(space)

    def samples(self, actions: np.ndarray) -> np.ndarray:
        """The env's actions as ``log_prob`` takes them. For a Box: the noisy outputs, and which bound they hit."""
        flat = actions.reshape(len(actions), -1)
        if isinstance(self.space, spaces.MultiBinary):
            return 2 * flat.astype(np.float32) - 1
        if not self.continuous:
            return flat.astype(np.int64) - self._start
        unit = (flat.astype(np.float64) - self._middle) / np.maximum(self._half_width, 1e-30)
        outputs = np.where(self._squashed, np.arctanh(unit.clip(-1 + 1e-9, 1 - 1e-9)), flat)
        sides = (outputs >= self._high).astype(np.float32) - (outputs <= self._low)
        return np.hstack([outputs.clip(self._low, self._high), sides], dtype=np.float32)

    def excess(self, outputs: th.Tensor, limit: float) -> th.Tensor:
        """The mean square by which the outputs that go through tanh exceed this size."""
        return (outputs * outputs.new_tensor(self._squashed)).abs().sub(limit).relu().square().mean()

    def log_prob(
        self, outputs: th.Tensor, log_scale: th.Tensor, samples: th.Tensor, masks: th.Tensor | None = None
    ) -> tuple[th.Tensor, th.Tensor]:
        """The log probability of each row's sample, and the mean entropy of a coordinate, up to a constant."""
        if self.continuous:
            values, sides = samples.chunk(2, 1)
            errors = (outputs - values) * th.exp(-log_scale)
            log_probs = -0.5 * errors.square() - log_scale - 0.5 * math.log(2 * math.pi)
            if sides.any():
                log_probs = th.where(sides == 0, log_probs, th.special.log_ndtr(sides * errors))
            return log_probs.sum(1), log_scale.mean()
        logits = outputs * th.exp(-log_scale.detach())
        if masks is not None:
            logits = apply_masks(logits, masks, FORBIDDEN)
        if isinstance(self.space, spaces.MultiBinary):
            entropy = th.nn.functional.binary_cross_entropy_with_logits(logits, logits.sigmoid())
            return th.nn.functional.logsigmoid(samples * logits).sum(1), entropy
        parts = [part.log_softmax(1) for part in logits.split(self._sizes, 1)]
        taken = th.cat([part.gather(1, samples[:, [index]]) for index, part in enumerate(parts)], 1)
        joined = th.cat(parts, 1)
        return taken.sum(1), -(joined.exp() * joined).sum(1).mean() / len(parts)
