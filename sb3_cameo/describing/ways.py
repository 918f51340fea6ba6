"""Groups policies into ways, by cutting the inconsistent edges of their minimum spanning tree (Zahn, 1971)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_cameo.archive.behaviour import squared_distances
from sb3_cameo.archive.farthest import farthest_first

# A gap is this many times the median edge, and this many times the noise.
INCONSISTENT, BEYOND_NOISE = 2.2, 4.0
# It is also this wide, in standard deviations, and one that points strewn along a line would leave this seldom.
MIN_GAP, FALSE_GAPS = 0.5, 0.01
# The points on a route, and the policies that are grouped. Any others join the nearest of those.
N_POINTS, N_LANDMARKS = 32, 128


class View(NamedTuple):
    """
    One way of looking at policies.

    :param points: For each policy, one or more points
    :param noise: How far chance moves them
    """

    points: np.ndarray
    noise: float


def route(states: np.ndarray) -> np.ndarray:
    """Points at equal distances along a path, so that pace does not count."""
    travelled = np.r_[0, np.linalg.norm(np.diff(states, axis=0), axis=1).cumsum()]
    marks = np.linspace(0, travelled[-1], N_POINTS)
    return np.column_stack([np.interp(marks, travelled, coordinate) for coordinate in states.T])


def group(views: Sequence[View]) -> np.ndarray:
    """Each policy's group, numbered from the largest. Two groups are apart in at least one view."""
    flat = np.hstack([view.points.reshape(len(view.points), -1) / np.sqrt(view.points.shape[1]) for view in views])
    if len(flat) < 3:
        return np.zeros(len(flat), int)
    landmarks = farthest_first(flat, [0], N_LANDMARKS)
    distances = np.array([_hausdorff(view.points[landmarks]) for view in views])
    uneven, least = np.array([_gaps(own, view.noise) for own, view in zip(distances, views, strict=True)]).T
    own = np.arange(len(landmarks))
    for _, first, second in sorted(_spanning_tree((distances / np.maximum(uneven, least)[:, None, None]).max(0))):
        # A few policies may be the tail of a continuum, so they need a wider gap.
        size = min((own == own[end]).sum() for end in (first, second))
        if (distances[:, first, second] <= np.maximum(uneven * (1 + 2 / size), least * (1 + 1 / size**2))).all():
            own[own == own[first]] = own[second]
    labels = own[squared_distances(flat, flat[landmarks]).argmin(1)]
    _, firsts, labels, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.lexsort((firsts, -sizes)).argsort()[labels]


def way_name(index: int) -> str:
    """A to Z, then AA."""
    return (way_name(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _hausdorff(points: np.ndarray) -> np.ndarray:
    """For each two policies, the furthest that a point of either lies from all those of the other."""
    n, size, width = points.shape
    every = points.reshape(-1, width)
    directed = np.array([squared_distances(own, every).min(0).reshape(n, size).max(1) for own in points])
    return np.sqrt(np.maximum(directed, directed.T))


def _gaps(distances: np.ndarray, noise: float) -> tuple[float, float]:
    """The least gap that is inconsistent with the other edges, and the least that neither noise nor chance explains."""
    n, usual = len(distances), np.median([edge[0] for edge in _spanning_tree(distances)])
    # The widest of the n - 1 spacings between uniform points exceeds this share of their range that seldom.
    by_chance = 1 - (FALSE_GAPS / (n - 1)) ** (1 / (n - 2))
    return INCONSISTENT * usual, max(BEYOND_NOISE * noise, MIN_GAP, by_chance * distances.max())


def _spanning_tree(distances: np.ndarray) -> list[tuple[float, int, int]]:
    """Prim's algorithm. Each edge is its length and its ends."""
    n, last, edges = len(distances), 0, []
    nearest, source, outside = np.full(n, np.inf), np.zeros(n, int), np.ones(n, bool)
    for _ in range(n - 1):
        outside[last] = False
        closer = distances[last] < nearest
        nearest[closer], source[closer] = distances[last, closer], last
        last = int(np.where(outside, nearest, np.inf).argmin())
        edges.append((float(nearest[last]), int(source[last]), last))
    return edges
