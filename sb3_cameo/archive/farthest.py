"""Farthest-point orders."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sb3_cameo.archive.behaviour import distances_to, squared_distances

# The furthest points among which `farthest_first` picks before it measures all the others again.
SHORTLIST = 256


def greedy_picks(
    gaps: np.ndarray, gaps_to: Callable[[int], np.ndarray], worth: Callable[[np.ndarray], np.ndarray]
) -> Iterator[int]:
    """
    Keep picking the point of the highest worth, while that is above zero.

    :param gaps: From each point to the nearest that is already known
    :param gaps_to: Gives the gap from each point to one that has been picked
    :param worth: Gives each point's worth from its gap
    """
    waiting = np.ones(len(gaps), bool)
    while (values := np.where(waiting, worth(gaps), 0)).max(initial=0) > 0:
        yield (pick := int(values.argmax()))
        waiting[pick], gaps = False, np.minimum(gaps, gaps_to(pick))


def farthest_first(points: np.ndarray, first: Sequence[int], n: int) -> np.ndarray:
    """Up to ``n`` indices: the ``first`` ones, then each as far as possible from those before it."""
    measure, nearest = distances_to(points), np.full(len(points), np.inf)
    order, picked = list(first), np.array(first)
    while len(order) < min(n, len(points)):
        nearest = np.minimum(nearest, measure(points[picked]).min(0))
        nearest[picked] = -1
        ranked = np.argsort(-nearest, kind="stable")
        # Distances only shrink, so no point beyond the shortlist can be further than this.
        bar, shortlist = nearest[ranked[SHORTLIST:]].max(initial=0), ranked[:SHORTLIST]
        picked = shortlist[_picks_down_to(bar, points[shortlist], nearest[shortlist])]
        order += picked.tolist()
    return np.array(order[:n])


def _picks_down_to(bar: float, points: np.ndarray, nearest: np.ndarray) -> list[int]:
    among = squared_distances(points, points)
    return list(greedy_picks(nearest, among.__getitem__, lambda gaps: (gaps >= bar) * (gaps + 1e-300)))
