"""Saving, loading and copying a model, and setting its weights."""

import copy
import io
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_cameo import saved_settings, saving
from sb3_cameo.base import BaseCAMEO
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rollouts import normalization
from sb3_cameo.rollouts.envs import AnyEnv, Parcel
from sb3_cameo.search import state
from sb3_cameo.search.settings import Settings


class PersistentCAMEO(BaseCAMEO):
    """Extends SB3's ``save``, ``load`` and ``set_parameters``, and pickling, to the state of the search."""

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """Load weights into ``self.policy``. The next ``learn()`` tries them, as the state of a chain."""
        actor = self._sampler.actor
        before, shared = copy.deepcopy(self.policy.state_dict()), actor.shared_weights()
        try:
            super().set_parameters(load_path_or_dict, exact_match, device)
            if not all(parameter.isfinite().all() for parameter in self.policy.parameters()):
                raise ValueError("The parameters hold a NaN or infinite value.")
        except BaseException:
            # A partial load could change the extractor under the verified policies.
            self.policy.load_state_dict(before)
            raise
        self._drop_runner()
        self._shown_ticket = None
        self._sampler.adopt(same_encoder=np.array_equal(shared, actor.shared_weights()))

    def _excluded_save_params(self) -> list[str]:
        private = ["_sampler", "_runner", "_horizon", "_frozen_statistics", "_shown_ticket"]
        return [*super()._excluded_save_params(), *private, "_requested_device", "lr_schedule"]

    def save(
        self,
        path: str | Path | io.BufferedIOBase,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Save the set, the chains and all else. An interrupted save leaves any earlier file as it was."""
        archive = io.BytesIO()
        super().save(archive, exclude, include)
        saving.write(path, archive, self._dump())

    @classmethod
    def load(
        cls,
        path: str | Path | io.BufferedIOBase,
        env: AnyEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a saved model, with or without an env. Keyword arguments replace saved settings."""
        archive, saved = saving.read(path)
        names = [item.name for item in fields(Settings) if item.init] + ["seed"]
        custom_objects, changed = saved_settings.reconcile(archive, names, custom_objects or {}, kwargs)
        if "behaviour" in changed and "archive" in saved:
            raise ValueError(
                "behaviour cannot be changed on loading: the saved set was described by the old one. "
                "If it is the same function, pass it in custom_objects."
            )
        if "curiosity" in changed or not isinstance(kwargs.get("curiosity"), str | None):
            saved.get("chains", {}).pop("curiosity", None)
        if env is not None:
            env = normalization.supply(cls._wrap_env(env), saved.get("normalization", {}))
        model = super().load(archive, env, device, custom_objects, print_system_info, force_reset, **kwargs)  # type: ignore[arg-type]
        model._restore(model._sampler.settings, model._sampler.actor, saved)
        sampler = model._sampler
        if "seed" in changed:
            entropy = None if model.seed is None else [model.seed, int(sampler.rng.integers(2**63))]
            sampler.rng.bit_generator.state = np.random.default_rng(entropy).bit_generator.state
        if "cost" in changed:
            model._cost_missing = isinstance(sampler.settings.cost, str)
        if (outdated := changed & {"cost", "max_episode_steps"}) and sampler.archive is not None:
            sampler.archive.retest()
        if outdated or env is not None:
            sampler.doubt_scores()
        model._freeze_statistics()
        if sampler.adopted is None:
            model._show_best()
        return model

    def __getstate__(self) -> dict[str, Any]:
        """A copy holds what a saved file does, and the env. The episodes under way and the logger stay behind."""
        left_behind = ("_sampler", "_logger", "_vec_normalize_env")
        attributes = {name: value for name, value in vars(self).items() if name not in left_behind}
        return attributes | {
            "_runner": None,
            "_custom_logger": False,
            "env": None if self.env is None else Parcel(self.env, with_factory=bool(self.n_workers)),
            "search": (self._sampler.settings, saving.as_arrays(self._dump())),
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        settings, saved = attributes.pop("search")
        vars(self).update(attributes)
        self.env = None if self.env is None else attributes["env"].open()
        self._vec_normalize_env = None if self.env is None else unwrap_vec_normalize(self.env)
        self._restore(settings, Actor(self.policy, self._from_trained), saved)

    def _dump(self) -> dict[str, Any]:
        saved = state.dump(self._sampler)
        saved["horizon"] = np.array([self._horizon.longest, self._horizon.settled])
        if self._sampler.adopted is not None:
            saved["adopted"] = self._sampler.adopted
        return saved | {"normalization": self._frozen_statistics}

    def _restore(self, settings: Settings, actor: Actor, saved: dict[str, Any]) -> None:
        self._horizon.longest, self._horizon.settled = saved["horizon"].tolist()
        self._frozen_statistics = saved.get("normalization", {})
        self._sampler = state.restore(settings, actor, saved)
        self._sampler.adopted = saved.get("adopted")
