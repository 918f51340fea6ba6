"""Finds an env's action masks, and reads them before each step."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_cameo.policies.masks import MaskFormat, MaskSource
from sb3_cameo.rollouts.envs import attribute, in_subprocesses
from sb3_cameo.rollouts.stacks import base_of, wrappers_of
from sb3_cameo.rollouts.vector import GymVecEnv

#: The ``action_masks`` argument: use ``action_masks()`` if the env has it, use ``info["action_mask"]``, or use none.
MaskSetting = Literal["auto", "info", False]
METHOD, KEY = "action_masks", "action_mask"


def check_mask_setting(setting: Any) -> None:
    """Refuse an ``action_masks`` argument of the wrong kind."""
    if setting is not False and not (isinstance(setting, str) and setting in ("auto", "info")):
        raise ValueError(f'action_masks must be "auto", "info" or False; got {setting!r}')


def find_masks(env: VecEnv, setting: MaskSetting, trained_with: MaskSource = None) -> MaskSource:
    """
    Where to read the env's masks.

    :param trained_with: The source of those that the policies to be run were trained under
    """
    check_mask_setting(setting)
    if setting is False:
        return None
    if "info" in (setting, trained_with):
        return "info"
    return None if _method_of(env, required=trained_with is not None) is None else "method"


class MaskReader:
    """
    Gives the masks for the envs' present observations. Tell it of each step and reset.

    :param env: Envs that have just been reset
    :param source: Where they give their masks
    """

    def __init__(self, env: VecEnv, source: MaskSource):
        self._format, self._base, self._n_envs = MaskFormat(env.action_space, source), base_of(env), env.num_envs
        self._vector = vector = self._base if isinstance(self._base, GymVecEnv) else None
        self._method = _method_of(env, required=True) if source == "method" else None
        if self._method and vector is not None and vector.has_separate_envs and vector.rests and vector.can_reset_one:
            # MaskablePPO never asks for the mask of a finished episode, so an env need not have one.
            vector.resets_at_once = True
        self.note_reset()

    def note_reset(self) -> None:
        """Every env has been reset."""
        self.note_step((), [True] * self._n_envs)

    def note_step(self, infos: Any, dones: Any) -> None:
        """The envs have been stepped, and those that are done have been reset."""
        self._infos, self._dones = infos, dones

    def read(self) -> np.ndarray:
        """A row for each env. One whose next action will be ignored allows everything."""
        given = self._from_infos() if self._method is None else self._method()
        if self._vector is None or not self._vector.n_resting:
            return self._conform(given, self._n_envs)
        masks = np.ones((self._n_envs, self._format.width), bool)
        if len(rows := np.flatnonzero(~self._vector.resting)):
            acting = given[rows] if isinstance(given, np.ndarray) else [given[row] for row in rows]
            masks[rows] = self._conform(acting, len(rows))
        return masks

    def _conform(self, given: Any, n: int) -> np.ndarray:
        if self._method is None and isinstance(given, list) and any(mask is None for mask in given):
            raise ValueError(
                f'The masks are read from info["{KEY}"], which the env did not give. It must be in the info of every '
                "reset and step, and a VecEnv must keep the former in reset_infos."
            )
        return self._format.read(given, n)

    def _from_infos(self) -> Any:
        if self._vector is not None:
            return self._vector.last_infos.upcoming(KEY)
        resets = getattr(self._base, "reset_infos", None) or [{}] * self._n_envs
        return [(resets if done else self._infos)[index].get(KEY) for index, done in enumerate(self._dones)]


def _method_of(env: VecEnv, required: bool) -> Callable[[], Any] | None:
    """What gives the masks of all envs: the outermost ``action_masks`` of a vector layer, or else each env's own."""
    vector = base if isinstance(base := base_of(env), GymVecEnv) else None
    for layer in (*wrappers_of(env), base, *(() if vector is None else vector.layers())):
        if inspect.getattr_static(layer, METHOD, None) is not None:
            return _checked(getattr(layer, METHOD))
    # A method cannot be fetched from a subprocess without the whole env.
    if env.has_attr(METHOD) if in_subprocesses(env) else _checked(attribute(env, METHOD)) is not None:
        return partial(env.env_method if vector is None else vector.env.unwrapped.call, METHOD)  # type: ignore[attr-defined]
    if required:
        raise ValueError(
            "A policy was trained under action masks, but this env has no action_masks(). Wrap it in sb3-contrib's "
            'ActionMasker, or pass action_masks="info" if its infos hold them, or action_masks=False to use none.'
        )
    return None


def _checked(method: Any) -> Any:
    if method is not None and not callable(method):
        raise ValueError(f"The env's action_masks must be a method that returns the mask; got {method!r}")
    return method
