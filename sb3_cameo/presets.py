"""
The paper's two algorithms as arguments: ``CAMEO("MlpPolicy", env, **presets.algorithm_1())``.

The authors' talk gives no settings, so every number here is ours. Change any other argument with ``|``, as in
``presets.algorithm_1() | {"n_chains": 4}``.
"""

from typing import Any

from sb3_cameo.checks import check_number
from sb3_cameo.curiosity import ForwardModel
from sb3_cameo.emitters import SoftmaxChains
from sb3_cameo.mcmc.moves import RandomWalk
from sb3_cameo.mcmc.priors import BoundingPrior, UniformPrior
from sb3_cameo.utility import ExpReturn

TEMPERATURE, N_EPISODES, STEP = 0.5, 20, 0.3
# A forward model that learns faster knows a corridor before the chain has reached its end.
LEARNING_RATE = 3e-4


def algorithm_1(
    *, temperature: float = TEMPERATURE, n_episodes: int = N_EPISODES, step: float = STEP
) -> dict[str, Any]:
    """
    Monte Carlo within Metropolis: one chain, a flat prior, and both policies run again at every iteration.

    :param temperature: T in the utility exp(return / T)
    :param n_episodes: Episodes over which each policy's utility is averaged
    :param step: Standard deviation of the Gaussian proposal
    """
    return {
        "n_chains": 1,
        "temperature": check_number("temperature", temperature, 0, above=True),
        "utility": ExpReturn(n_episodes=n_episodes, reestimate=True),
        "moves": [RandomWalk((step,))],
        "prior": UniformPrior(),
        "emitters": [SoftmaxChains],
        "curiosity": None,
    }


def algorithm_2(
    *,
    prior: bool = True,
    bootstrap: bool = True,
    curiosity: bool = True,
    temperature: float = TEMPERATURE,
    n_episodes: int = N_EPISODES,
    step: float = STEP,
    curiosity_weight: float = 3.0,
) -> dict[str, Any]:
    """
    CAMEO as published: Algorithm 1 with three additions, each of which can be switched off.

    :param prior: Whether a prior bounds the weights
    :param bootstrap: Whether the incumbent's stored episodes are scored again, instead of being run again. For the
        importance-weighted estimate that the talk prints, add ``| {"bootstrap": Bootstrap()}``.
    :param curiosity: Whether a forward model's error, summed over an episode's first visits, is added to its return
    :param temperature: As in ``algorithm_1``
    :param n_episodes: As in ``algorithm_1``
    :param step: As in ``algorithm_1``
    :param curiosity_weight: The return that one unit of prediction error is worth
    """
    for name, switch in {"prior": prior, "bootstrap": bootstrap, "curiosity": curiosity}.items():
        if not isinstance(switch, bool):
            raise ValueError(
                f"{name} must be True or False; got {switch!r}. Pass an object as preset | {{'{name}': x}}."
            )
    weight = check_number("curiosity_weight", curiosity_weight, 0)
    return algorithm_1(temperature=temperature, n_episodes=n_episodes, step=step) | {
        "prior": BoundingPrior() if prior else UniformPrior(),
        "utility": ExpReturn(n_episodes=n_episodes, reestimate=not bootstrap),
        "curiosity": ForwardModel(learning_rate=LEARNING_RATE, reward_weight=weight) if curiosity else None,
    }
