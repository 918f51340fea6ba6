"""CAMEO with one part left out."""

from dataclasses import replace
from typing import Any

from sb3_cameo import CrankNicolson, GuidedMove, LocalMove
from sb3_cameo.emitters import (
    DEFAULT_EMITTERS,
    AdaptiveChains,
    GradientEmitter,
    OffPolicyEmitter,
    Rehearsal,
    SubspaceChains,
)


def _swap(kind: type, *others: type) -> dict[str, Any]:
    return {"emitters": [new for each in DEFAULT_EMITTERS for new in (others if each is kind else [each])]}


def _gradient(**changes: Any) -> dict[str, Any]:
    settings = replace(GradientEmitter.settings, **changes)
    return _swap(GradientEmitter, type("Changed", (GradientEmitter,), {"settings": settings}))


class WithoutMirrors(Rehearsal):
    def _images(self, now: Any) -> list:
        return []


class WithoutScouts(AdaptiveChains):
    def __init__(self, setup: Any):
        super().__init__(setup)
        self._scouts.send = list


#: The keyword arguments of each variant, under the name that ``--method`` takes.
VARIANTS: dict[str, dict[str, Any]] = {
    "cameo": {},
    "no-chains": _swap(AdaptiveChains),
    "no-gradient": _swap(GradientEmitter),
    "no-off-policy": _swap(OffPolicyEmitter),
    "no-subspace": _swap(SubspaceChains),
    "no-rehearsal": _swap(Rehearsal),
    "no-mirrors": _swap(Rehearsal, WithoutMirrors),
    "no-scouts": _swap(AdaptiveChains, WithoutScouts),
    "no-local-move": {"moves": [CrankNicolson(), GuidedMove()]},
    "no-guided-move": {"moves": [CrankNicolson(), LocalMove()]},
    "no-push": _gradient(push=0, island_push=0),
    "no-islands": _gradient(grace=10**9),
}
