"""The directions in weight space along which good policies stay good."""

from collections.abc import Sequence

import numpy as np

from sb3_cameo.policies.actor import Actor

# A span is chosen among this many policies, the nearest in behaviour, so it seldom joins two ways.
N_NEAR = 48
# Policies further from a centre than this share of its length come from other chains, whose units do not line up.
REACH = 0.6


def span_around(
    policies: Sequence[tuple[Actor, np.ndarray]], points: np.ndarray, row: int, among: np.ndarray, rank: int
) -> np.ndarray:
    """
    The steps from one policy to the nearest of some others whose hidden units line up with its.

    :param policies: Each one's layout and weights
    :param points: Their behaviours
    """
    actor, weights = policies[row]
    near = among[np.argsort(np.square(points[among] - points[row]).sum(1), kind="stable")[:N_NEAR]]
    others = [policies[index] for index in near.tolist() if index != row]
    steps = np.reshape([vector for layout, vector in others if layout is actor], (-1, len(weights))) - weights
    lengths = np.square(steps).sum(1)
    nearest = np.argsort(lengths, kind="stable")[:rank]
    return steps[nearest[lengths[nearest] <= REACH**2 * (weights @ weights)]]
