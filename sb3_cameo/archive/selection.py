"""Orders in which to hand out the members."""

from collections.abc import Callable

import numpy as np

from sb3_cameo.archive.behaviour import squared_distances
from sb3_cameo.archive.records import Record
from sb3_cameo.archive.standings import ENTER, Standings

Select = str | Callable[[Record], float]
NAMES = ("diverse", "best", "safest", "chain")


def check_select(select: Select) -> None:
    """Refuse an unknown way to select."""
    if not callable(select) and select not in NAMES:
        raise ValueError(f"select must be one of {NAMES} or a function of a policy's record; got {select!r}")


def order_members(now: Standings, select: Select, n: int) -> list[int]:
    """The indices of the first ``n`` members."""
    members = now.members
    if callable(select):
        evidence = [now.entries[index].evidence for index in members]
        keys = np.array([select(Record.from_outcomes(e.outcomes, e.behaviour / now.scale)) for e in evidence], float)
        if keys.shape != members.shape or np.isnan(keys).any():
            raise ValueError("The select function must return one number, not NaN, for each record: higher is better.")
        order = np.lexsort((-now.mean[members], -keys))
    elif select == "best":
        order = np.argsort(-now.mean[members], kind="stable")
    elif select == "safest":
        order = np.lexsort((-now.tail(-ENTER)[members], -now.safety(-ENTER)[members]))
    else:
        order = farthest_first(now.positions[members], int(np.argmax(now.mean[members])), n)
    return members[order[:n]].tolist()


def farthest_first(points: np.ndarray, first: int, n: int) -> np.ndarray:
    """Up to ``n`` indices, each as far as possible from those before it."""
    distances = squared_distances(points, points)
    order, nearest = [first], np.full(len(points), np.inf)
    while len(order) < min(n, len(points)):
        nearest = np.minimum(nearest, distances[order[-1]])
        nearest[order[-1]] = -1
        order.append(int(np.argmax(nearest)))
    return np.array(order)


def mean_distance(points: np.ndarray) -> float:
    """The root mean square distance between two different points."""
    return float(np.sqrt(2 * points.var(0, ddof=1).sum())) if len(points) > 1 else 0.0
