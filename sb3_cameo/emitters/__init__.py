"""The sources of candidates."""

from sb3_cameo.emitters.adaptive import AdaptiveChains
from sb3_cameo.emitters.base import Emitter, Setup
from sb3_cameo.emitters.chains import Chains
from sb3_cameo.emitters.gradient import GradientEmitter
from sb3_cameo.emitters.off_policy import OffPolicyEmitter
from sb3_cameo.emitters.planner import Planner
from sb3_cameo.emitters.rehearsal import Rehearsal
from sb3_cameo.emitters.softmax import SoftmaxChains
from sb3_cameo.emitters.subspace import SubspaceChains

#: What ``CAMEO(emitters=None)`` means, unless the temperature is a number: that is ``Chains`` alone.
DEFAULT_EMITTERS: tuple[type[Emitter], ...] = (
    AdaptiveChains,
    GradientEmitter,
    OffPolicyEmitter,
    SubspaceChains,
    Rehearsal,
    Planner,
)
__all__ = [
    "DEFAULT_EMITTERS",
    "AdaptiveChains",
    "Chains",
    "Emitter",
    "GradientEmitter",
    "OffPolicyEmitter",
    "Planner",
    "Rehearsal",
    "Setup",
    "SoftmaxChains",
    "SubspaceChains",
]
