"""Action masks: the forms in which they come, and what they do to a network's outputs."""

import math
import os
import warnings
from pathlib import Path
from typing import Any, Literal

import numpy as np
import sb3_contrib
import stable_baselines3
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

from sb3_cameo.policies.spaces import choices

#: Where an env gives its masks: in ``action_masks()``, in ``info["action_mask"]``, or nowhere.
MaskSource = Literal["method", "info"] | None
# A warning points at the first caller outside these.
LIBRARIES = tuple(
    f"{Path(file).parent}{os.sep}"
    for file in (Path(__file__).parent, stable_baselines3.__file__, sb3_contrib.__file__, th.__file__, np.__file__)
)


class UnmaskedWarning(UserWarning):
    """A policy that was verified under action masks acts without one."""


def warn_unmasked() -> None:
    """Give an ``UnmaskedWarning``."""
    warnings.warn(
        "This policy was verified under action masks and was given none, so it may choose a forbidden action and its "
        "record does not hold. Pass action_masks, and evaluate it with sb3-contrib's MaskableEvalCallback or "
        "evaluate_policy.",
        UnmaskedWarning,
        skip_file_prefixes=LIBRARIES,
    )


def mask_source_of(policy: Any) -> MaskSource:
    """Where the masks came from under which any kind of policy was trained."""
    return "method" if isinstance(policy, MaskableActorCriticPolicy) else getattr(policy, "mask_source", None)


def apply_masks(outputs: Any, masks: Any, limit: float = math.inf) -> Any:
    """
    A last layer's outputs, changed so that they decode to a valid action. Both are NumPy arrays, or both tensors.

    :param masks: As ``Episode.masks``
    :param limit: The output of a forbidden choice is ``-limit``, as is that of a bit that must be 0. That of a bit that
        must be 1 is ``limit``. A finite one keeps entropies and gradients finite.
    """
    where: Any = th.where if isinstance(outputs, th.Tensor) else np.where
    if masks.shape[-1] == outputs.shape[-1]:
        return where(masks, outputs, -limit)
    return where(masks[..., 0::2], where(masks[..., 1::2], outputs, -limit), limit)


class MaskFormat:
    """
    Checks masks, and puts them in the layout of ``Episode.masks``.

    :param space: The action space
    :param source: With ``"info"``, a MultiBinary mask may also be as Gymnasium's ``sample`` takes it
    """

    def __init__(self, space: spaces.Space, source: MaskSource = None):
        if isinstance(space, spaces.MultiBinary):
            sizes, self._lowest = [2] * math.prod(space.shape), np.zeros(1, np.int64)
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes, self._lowest = choices(space)
        else:
            raise ValueError(
                f"Action masks need Discrete, MultiDiscrete or MultiBinary actions, not {space}. "
                "To ignore an env's masks, pass action_masks=False."
            )
        self._space, self.width = space, sum(sizes)
        # The first column of each part of the action.
        self._starts = np.array([0, *sizes[:-1]]).cumsum()
        self._takes_bit_codes = source == "info" and isinstance(space, spaces.MultiBinary)

    def read(self, masks: Any, n: int) -> np.ndarray:
        """A new array with a row for each of ``n`` masks. A batch of one may be given its mask alone."""
        if n == 1:
            rows = self._conform(_flatten(masks)[None])
        elif (count := len(masks) if hasattr(masks, "__len__") else 1) != n:
            raise ValueError(f"{n} observations need {n} action masks, one in each row; got {count} rows.")
        elif isinstance(masks, np.ndarray) and masks.dtype.kind in "biuf":
            rows = self._conform(masks.reshape(n, -1))
        else:
            rows = np.concatenate([self._conform(_flatten(mask)[None]) for mask in masks])
        if not (possible := np.logical_or.reduceat(rows, self._starts, 1)).all():
            part = f" for part {np.argwhere(~possible)[0, 1]} of the action" if len(self._starts) > 1 else ""
            raise ValueError(
                f"An action mask allows no valid action{part}. End the episode in such a state, or allow an action "
                "that does nothing."
            )
        return rows

    def allows(self, masks: np.ndarray, actions: np.ndarray) -> bool:
        """Whether each action is valid under its row of what ``read`` gave."""
        columns = np.asarray(actions, np.int64).reshape(len(masks), -1) - self._lowest + self._starts
        return bool(np.take_along_axis(masks, columns, 1).all())

    def _conform(self, rows: np.ndarray) -> np.ndarray:
        if (size := rows.shape[1]) == self.width:
            return rows.astype(bool)
        if self._takes_bit_codes and 2 * size == self.width and rows.dtype.kind in "iu":
            # 0 and 1 fix a bit, and 2 leaves it free.
            return np.stack([(rows == 0) | (rows == 2), (rows == 1) | (rows == 2)], -1).reshape(len(rows), -1)
        layout = "one for each choice"
        if isinstance(self._space, spaces.MultiBinary):
            layout = "for each bit, whether it may be 0 and whether it may be 1"
        raise ValueError(
            f"An action mask has the wrong shape: {self._space} needs {self.width} values ({layout}); got {size}."
        )


def _flatten(mask: Any) -> np.ndarray:
    try:
        if (array := np.asarray(mask)).dtype.kind in "biuf":
            return array.ravel()
    except ValueError:  # Its parts differ in length, as in Gymnasium's masks for MultiDiscrete.
        pass
    if isinstance(mask, list | tuple) or (isinstance(mask, np.ndarray) and mask.ndim):
        return np.concatenate([_flatten(part) for part in mask])
    raise ValueError(f"An action mask must be an array of booleans; got {mask!r}")
