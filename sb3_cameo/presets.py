"""
The paper's two algorithms as arguments: ``CAMEO("MlpPolicy", env, **presets.algorithm_1())``.

The authors' talk gives no settings, so every number here is ours. Change any other argument with ``|``, as in
``presets.algorithm_1() | {"n_chains": 4}``.
"""

from typing import Any

from sb3_cameo.checks import check_number
from sb3_cameo.curiosity import ForwardModel
from sb3_cameo.guidance import Bootstrap
from sb3_cameo.mcmc.moves import RandomWalk
from sb3_cameo.mcmc.priors import BoundingPrior, UniformPrior
from sb3_cameo.utility import ExpReturn

TEMPERATURE, N_EPISODES, STEP = 5.0, 2, 0.3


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
        "bootstrap": None,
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
    curiosity_weight: float = 30.0,
) -> dict[str, Any]:
    """
    CAMEO as published: Algorithm 1 with three additions, each of which can be switched off.

    :param prior: Whether a prior bounds the weights
    :param bootstrap: Whether a candidate is judged from the incumbent's steps and a TD critic, without being run
    :param curiosity: Whether a forward model's prediction error is added to the return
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
        "bootstrap": Bootstrap(decides=True) if bootstrap else None,
        "curiosity": ForwardModel(reward_weight=weight) if curiosity else None,
    }
