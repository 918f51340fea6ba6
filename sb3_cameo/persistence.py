"""Saving, loading and copying a model, and setting its weights."""

import io
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch as th
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from sb3_cameo import saved_settings, saving
from sb3_cameo.base import BaseCAMEO
from sb3_cameo.policies import CameoPolicy
from sb3_cameo.policies.actor import Actor
from sb3_cameo.policies.batch import Player
from sb3_cameo.policies.layouts import become, net_arch_of, reshape, reshaped
from sb3_cameo.rollouts import normalization
from sb3_cameo.rollouts.envs import AnyEnv, Parcel
from sb3_cameo.search import state
from sb3_cameo.search.migration import migrate
from sb3_cameo.search.search import Search
from sb3_cameo.search.settings import Settings


class PersistentCAMEO(BaseCAMEO):
    """Extends SB3's ``save``, ``load`` and ``set_parameters``, and pickling, to the state of the search."""

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """Load weights into ``self.policy``. The next ``learn()`` tries them as a candidate."""
        if not isinstance(parameters := load_path_or_dict, dict):
            parameters = load_from_zip_file(load_path_or_dict, device=device, load_data=False)[1]
        before, search = Actor(reshaped(self.policy, None)), self._search
        state_before = before.policy.state_dict()
        try:
            if search.any_width and isinstance(self.policy, CameoPolicy) and "policy" in parameters and exact_match:
                reshape(self.policy, net_arch_of(parameters["policy"]))
            super().set_parameters(parameters, exact_match, device)
            if not all(parameter.isfinite().all() for parameter in self.policy.parameters()):
                raise ValueError("The parameters hold a NaN or infinite value.")
        except BaseException:
            become(self.policy, Player(before, before.read()))
            self.policy.load_state_dict(state_before)
            raise
        finally:
            self._drop_runner()
            if search.archive is None:
                self._search = search = self._new_search(search.settings, search.rng)
        actor = Actor(reshaped(self.policy, None), self._from_trained)
        search.adopted, self._shown = Player(actor, actor.read()), None

    def _new_search(self, settings: Settings, rng: np.random.Generator) -> Search:
        policy, kind = self.policy, self.policy_class
        plain = issubclass(kind, CameoPolicy) and kind.__init__ is CameoPolicy.__init__ and kind.default_net_arch
        if (any_width := bool(plain) and self.policy_kwargs.get("net_arch") is None) and policy.net_arch != plain:
            policy = reshaped(policy, plain)  # type: ignore[arg-type]
        return Search(settings, Actor(policy, self._from_trained), rng, any_width)

    def _excluded_save_params(self) -> list[str]:
        private = ["_search", "_runner", "_horizon", "_frozen_statistics", "_shown", "_warned_unverified", "_warned_of"]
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
            # Formats 1 and 2 keep it with the chains.
            saved.get("chains", saved).pop("curiosity", None)
        if env is not None:
            env = normalization.supply(cls._wrap_env(env), saved.get("normalization", {}))
        model = super().load(archive, env, device, custom_objects, print_system_info, force_reset, **kwargs)  # type: ignore[arg-type]
        model._restore(model._search.settings, saved)
        search = model._search
        if "seed" in changed:
            entropy = None if model.seed is None else [model.seed, int(search.rng.integers(2**63))]
            search.rng.bit_generator.state = np.random.default_rng(entropy).bit_generator.state
        if "cost" in changed:
            model._cost_missing = isinstance(search.settings.cost, str)
        if changed & {"cost", "max_episode_steps"}:
            search.forget_episodes()
        elif env is not None:
            search.doubt_scores()
        model._freeze_statistics()
        model._show_best()
        return model

    def __getstate__(self) -> dict[str, Any]:
        """A copy holds what a saved file does, and the env. The episodes under way and the logger stay behind."""
        left_behind = ("_search", "_logger", "_vec_normalize_env")
        attributes = {name: value for name, value in vars(self).items() if name not in left_behind}
        return attributes | {
            "_runner": None,
            "_shown": None,
            "_custom_logger": False,
            "env": None if self.env is None else Parcel(self.env, with_factory=bool(self.n_workers)),
            "search": (self._search.settings, saving.as_arrays(self._dump())),
        }

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        settings, saved = attributes.pop("search")
        vars(self).update(attributes)
        self.env = None if self.env is None else attributes["env"].open()
        self._vec_normalize_env = None if self.env is None else unwrap_vec_normalize(self.env)
        self._restore(settings, saved)
        self._show_best()

    def _dump(self) -> dict[str, Any]:
        saved = state.dump(self._search)
        saved["horizon"] = np.array([self._horizon.longest, self._horizon.settled])
        return saved | {"normalization": self._frozen_statistics}

    def _restore(self, settings: Settings, saved: dict[str, Any]) -> None:
        self._horizon.longest, self._horizon.settled = saved["horizon"].tolist()
        self._frozen_statistics = saved.get("normalization", {})
        blank = self._new_search(settings, np.random.default_rng(0))
        self._search = state.restore(blank, saved if "layouts" in saved else migrate(saved, blank))
