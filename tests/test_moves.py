"""Every move, started from exact draws of a density, must leave that density as it is."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from benchmarks.exactness import NoHastings
from sb3_cameo import BoundingPrior, CrankNicolson, DifferentialEvolution, GaussianPrior, RandomWalk, UniformPrior
from sb3_cameo.mcmc.acceptance import delayed_correction, draw_thresholds
from sb3_cameo.mcmc.mixture import Mixture
from sb3_cameo.search.settings import DEFAULT_MOVES

N_CHAINS, N_STEPS = 5000, 20
# The chains are independent, so Kolmogorov-Smirnov p-values are exact. This level allows for all the tests together.
LEVEL = 1e-6
SHEAR = np.array([[1.0, 0.8], [0.0, 0.6]])


class Density:
    """Two independent coordinates of one law, sheared so that they are correlated."""

    def __init__(self, law):
        self.law = law

    def sample(self, rng):
        return self.law.sample((N_CHAINS, 2), rng=rng) @ SHEAR

    def log(self, positions):
        return self.law.logpdf(positions @ np.linalg.inv(SHEAR)).sum(1)

    def p_value(self, positions):
        return min(stats.kstest(column, self.law.cdf).pvalue for column in (positions @ np.linalg.inv(SHEAR)).T)


DENSITIES = {
    "shifted": Density(stats.Normal(mu=1, sigma=0.7)),
    "two modes": Density(
        stats.Mixture([stats.Normal(mu=-1, sigma=0.4), stats.Normal(mu=1.5, sigma=0.6)], weights=[0.3, 0.7])
    ),
    "bounded": Density(stats.Uniform(a=-0.5, b=2)),
}


class FrozenEvolution(DifferentialEvolution):
    """Symmetric here, since the population in these tests stands still."""

    exact = True


MOVES = {
    "random walk": [RandomWalk((0.3, 1.0))],
    "Crank-Nicolson": [CrankNicolson()],
    "partial Crank-Nicolson": [CrankNicolson((0.5, 1.0), share=0.5)],
    "differential evolution": [FrozenEvolution()],
    "default mixture": [move for move in DEFAULT_MOVES if move.exact],
}


def evolve(density, moves, prior, screen=None, correction=delayed_correction):
    """Return the p-value after some Metropolis steps, and the share of chains that moved."""
    rng = np.random.default_rng(0)
    positions = start = density.sample(rng)
    mixture, context = Mixture(moves, prior), SimpleNamespace(population=rng.standard_normal((16, 2)))
    context.select = lambda rows: context
    for _ in range(N_STEPS):
        candidates, log_ratios, _ = mixture.propose(rng, positions, context)
        gains = density.log(candidates) - density.log(positions)
        gains -= prior.log_density(candidates) - prior.log_density(positions)
        if screen is not None:
            forward, backward = screen(positions, candidates) + log_ratios, screen(candidates, positions) - log_ratios
            gains += list(map(correction, forward, backward, strict=True))
            gains[np.log(rng.random(N_CHAINS)) > forward] = -np.inf
        positions = np.where((gains > draw_thresholds(rng, log_ratios))[:, None], candidates, positions)
    return density.p_value(positions), (positions != start).any(1).mean()


def wrong_screen(positions, candidates):
    """Neither right nor antisymmetric, like a critic's estimate."""
    return (candidates - positions)[:, 0] - 0.3 * np.abs(positions[:, 1])


@pytest.mark.parametrize("density", DENSITIES)
@pytest.mark.parametrize("moves", MOVES)
def test_moves_leave_densities_invariant(density, moves):
    p_value, moved = evolve(DENSITIES[density], MOVES[moves], GaussianPrior())
    assert p_value > LEVEL and moved > 0.8


@pytest.mark.parametrize("prior", [UniformPrior(), BoundingPrior()])
@pytest.mark.parametrize("moves", ["random walk", "Crank-Nicolson"])
def test_other_priors(prior, moves):
    p_value, moved = evolve(DENSITIES["shifted"], MOVES[moves], prior)
    assert p_value > LEVEL and moved > 0.8


@pytest.mark.parametrize("density", DENSITIES)
def test_control_without_the_hastings_term_fails(density):
    assert evolve(DENSITIES[density], [NoHastings()], GaussianPrior())[0] < LEVEL


@pytest.mark.parametrize("density", DENSITIES)
def test_a_wrong_screen_is_harmless_only_with_its_correction(density):
    arguments = (DENSITIES[density], MOVES["Crank-Nicolson"], GaussianPrior(), wrong_screen)
    p_value, moved = evolve(*arguments)
    assert p_value > LEVEL and moved > 0.5
    assert evolve(*arguments, correction=lambda forward, backward: 0)[0] < LEVEL


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: RandomWalk(0.1), "list of step sizes"),
        (lambda: RandomWalk(()), "list of step sizes"),
        (lambda: RandomWalk((0.1, -1)), "step size of RandomWalk"),
        (lambda: RandomWalk((np.nan,)), "step size of RandomWalk"),
        (lambda: CrankNicolson((1.5,)), "at most 1"),
        (lambda: CrankNicolson(share=0), "share"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()
