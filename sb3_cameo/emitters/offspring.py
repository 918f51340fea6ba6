"""Candidates made from policies, each in the coordinates that suit its parent."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_cameo.archive.evidence import Evidence
from sb3_cameo.guidance import Context
from sb3_cameo.guidance.table_critic import TableCritic
from sb3_cameo.mcmc.mixture import Mixture
from sb3_cameo.policies.basis import Basis


class Offspring(NamedTuple):
    """
    One row for each candidate.

    :param log_ratios: The log prior ratio plus the Hastings term
    :param arms: The arm of the mixture that made it
    :param jumps: Its distance from its parent's position
    """

    weights: np.ndarray
    log_ratios: np.ndarray
    arms: np.ndarray
    jumps: np.ndarray


def offspring(
    rng: np.random.Generator,
    mixture: Mixture,
    bases: Sequence[Basis],
    parents: Sequence[Evidence],
    population: np.ndarray,
    critic: TableCritic | None = None,
) -> Offspring:
    """
    A candidate for each parent.

    :param bases: A basis, or all of its variants. A candidate keeps to its parent's, and a fresh draw takes any.
    :param population: The weights that moves see as ``context.population``
    """
    starts, n = np.array([parent.weights for parent in parents]), len(parents)
    variants = bases[0].nearest_variants(starts) if len(bases) > 1 else np.zeros(n, int)
    made = Offspring(np.empty_like(starts), np.empty(n), np.empty(n, int), np.empty(n))
    for variant in sorted(set(variants.tolist())):
        basis, rows = bases[variant], np.flatnonzero(variants == variant)
        positions = basis.to_positions(starts[rows])
        if (unused := basis.factors == 0).any():
            # Coordinates that stand for no weight would read as zero, and the prior ratio would count their move.
            positions[:, unused] = mixture.prior.initial(rng, (len(rows), int(unused.sum())))
        context = Context(basis, [parents[row].path for row in rows.tolist()], basis.to_positions(population), critic)
        candidates, made.log_ratios[rows], made.arms[rows] = mixture.propose(rng, positions, context)
        made.weights[rows], made.jumps[rows] = (
            basis.to_weights(candidates),
            np.linalg.norm(candidates - positions, axis=1),
        )
        for index in np.flatnonzero(mixture.forgets[made.arms[rows]]).tolist() if len(bases) > 1 else ():
            made.weights[rows[index]] = bases[int(rng.integers(len(bases)))].to_weights(candidates[index])
    return made
