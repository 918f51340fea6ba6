"""CAMEO for Stable-Baselines3: one run, many verified policies that behave differently."""

from importlib.metadata import version

import sb3_cameo.envs  # noqa: F401 (registers the grids)
from sb3_cameo import presets
from sb3_cameo.archive.records import Record, Records
from sb3_cameo.cameo import CAMEO
from sb3_cameo.curiosity import Curiosity, ExpectedError, ForwardModel
from sb3_cameo.emitters import Emitter
from sb3_cameo.guidance import Bootstrap, GuidedMove, LocalMove
from sb3_cameo.identity import load_policy
from sb3_cameo.mcmc.moves import CrankNicolson, DifferentialEvolution, Move, Proposal, RandomWalk
from sb3_cameo.mcmc.priors import BoundingPrior, GaussianPrior, Prior, UniformPrior
from sb3_cameo.policies import CnnPolicy, LinearPolicy, MlpPolicy, MultiInputPolicy
from sb3_cameo.policies.masks import UnmaskedWarning
from sb3_cameo.rollouts import Episode, Transitions
from sb3_cameo.search.shortfall import UnsolvedWarning
from sb3_cameo.search.trials import Trial
from sb3_cameo.utility import CVaR, ExpReturn, MeanMinusSpread, MeanReturn

__version__ = version("sb3_cameo")
__all__ = [
    "CAMEO",
    "Bootstrap",
    "BoundingPrior",
    "CVaR",
    "CnnPolicy",
    "CrankNicolson",
    "Curiosity",
    "DifferentialEvolution",
    "Emitter",
    "Episode",
    "ExpReturn",
    "ExpectedError",
    "ForwardModel",
    "GaussianPrior",
    "GuidedMove",
    "LinearPolicy",
    "LocalMove",
    "MeanMinusSpread",
    "MeanReturn",
    "MlpPolicy",
    "Move",
    "MultiInputPolicy",
    "Prior",
    "Proposal",
    "RandomWalk",
    "Record",
    "Records",
    "Transitions",
    "Trial",
    "UniformPrior",
    "UnmaskedWarning",
    "UnsolvedWarning",
    "load_policy",
    "presets",
]
