"""Saving and loading a model, and setting its weights."""

import copy
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch as th

from sb3_cameo import saving
from sb3_cameo.base import BaseCAMEO
from sb3_cameo.rollouts.envs import AnyEnv
from sb3_cameo.search import state

Model = TypeVar("Model", bound="PersistentCAMEO")


class PersistentCAMEO(BaseCAMEO):
    """Extends SB3's ``save``, ``load`` and ``set_parameters`` to the state of the search."""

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
        saved = state.dump(self._sampler)
        saved["horizon"] = np.array([self._horizon.longest, self._horizon.settled])
        if self._sampler.adopted is not None:
            saved["adopted"] = self._sampler.adopted
        saving.write(path, archive, saved | {"normalization": self._frozen_statistics})

    @classmethod
    def load(
        cls: type[Model],
        path: str | Path | io.BufferedIOBase,
        env: AnyEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Model:
        """Load a saved model, with or without an env. Keyword arguments replace saved settings."""
        archive, saved = saving.read(path)
        guarded = kwargs.keys() & {"behaviour", "cost", "curiosity", "max_episode_steps", "seed"}
        changed = saving.changed_settings(archive, {name: kwargs[name] for name in guarded})
        if "behaviour" in changed and "archive" in saved:
            raise ValueError("behaviour cannot be changed on loading: the saved set was described by the old one.")
        if "curiosity" in changed:
            saved.get("chains", {}).pop("curiosity", None)
        model = super().load(archive, env, device, custom_objects, print_system_info, force_reset, **kwargs)  # type: ignore[arg-type]
        model._horizon.longest, model._horizon.settled = saved["horizon"].tolist()
        model._frozen_statistics = saved.get("normalization", {})
        model._sampler = sampler = state.restore(model._sampler.settings, model._sampler.actor, saved)
        if "seed" in changed:
            entropy = None if model.seed is None else [model.seed, int(sampler.rng.integers(2**63))]
            sampler.rng.bit_generator.state = np.random.default_rng(entropy).bit_generator.state
        if (outdated := changed & {"cost", "max_episode_steps"}) and sampler.archive is not None:
            sampler.archive.retest()
        if outdated or env is not None:
            sampler.doubt_scores()
        model._freeze_statistics(required=False)
        sampler.adopted = saved.get("adopted")
        if sampler.adopted is None:
            model._show_best()
        return model
