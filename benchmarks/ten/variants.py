"""CAMEO with one part left out."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from sb3_cameo import CrankNicolson, GuidedMove, LocalMove
from sb3_cameo.archive.candidate import Candidate
from sb3_cameo.archive.distance import Positions
from sb3_cameo.archive.estimates import Estimates
from sb3_cameo.archive.starts import StartEffect
from sb3_cameo.emitters import (
    DEFAULT_EMITTERS,
    AdaptiveChains,
    GradientEmitter,
    OffPolicyEmitter,
    Planner,
    Rehearsal,
    SubspaceChains,
)
from sb3_cameo.search.scheduler import Scheduler


def _swap(kind: type, *others: type) -> dict[str, Any]:
    return {"emitters": [new for each in DEFAULT_EMITTERS for new in (others if each is kind else [each])]}


def _gradient(**changes: Any) -> dict[str, Any]:
    settings = replace(GradientEmitter.settings, **changes)
    return _swap(GradientEmitter, type("Changed", (GradientEmitter,), {"settings": settings}))


#: The keyword arguments of each variant, under the name that ``--method`` takes.
VARIANTS: dict[str, dict[str, Any]] = {
    "cameo": {},
    "no-chains": _swap(AdaptiveChains),
    "no-gradient": _swap(GradientEmitter),
    "no-off-policy": _swap(OffPolicyEmitter),
    "no-subspace": _swap(SubspaceChains),
    "no-rehearsal": _swap(Rehearsal),
    "no-planner": _swap(Planner),
    "with-local-move": {"moves": [CrankNicolson(), LocalMove(), GuidedMove()]},
    "no-guided-move": {"moves": [CrankNicolson()]},
    "no-push": _gradient(push=0, island_push=0),
    "no-islands": _gradient(grace=10**9),
    "no-pull": _gradient(pull=0),
    "no-averaging": _gradient(averaging=(0, 1)),
    "no-curiosity": {"curiosity": None},
}
#: Parts that no argument turns off: the class, its attribute, and what takes its place.
PATCHES: dict[str, tuple[type, str, Any]] = {
    "no-mirrors": (Rehearsal, "_images", lambda self, now: []),
    "no-control-variate": (StartEffect, "remove", lambda self, starts, behaviours, mean: behaviours),
    "no-hidden-losses": (Estimates, "hidden_losses", property(lambda self: np.zeros(len(self.count)))),
    "no-hotelling": (Positions, "surplus", lambda self, *pair: self.squared(*pair) - self.radius**2),
    "no-copy-filter": (Candidate, "would_play", lambda self, episode: False),
    "no-test-delay": (Scheduler, "_margin_pays", lambda self, status, cost: False),
}
VARIANTS |= {name: {} for name in PATCHES}


def patched(variant: str) -> AbstractContextManager:
    """The context in which a variant learns."""
    return patch.object(*PATCHES[variant]) if variant in PATCHES else nullcontext()
