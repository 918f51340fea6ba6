"""Orders in which to hand out the members."""

from collections.abc import Callable, Sequence

import numpy as np

from sb3_cameo.archive.candidate import ANCHOR
from sb3_cameo.archive.farthest import farthest_first
from sb3_cameo.archive.records import Record
from sb3_cameo.archive.verdicts import Verdicts
from sb3_cameo.archive.verifier import TEN

Key = Callable[[Record], float | None]
Select = str | Key
NAMES = ("diverse", "best", "safest", "chain")


def check_select(select: Select) -> None:
    """Refuse an unknown way to select."""
    if not callable(select) and select not in NAMES:
        raise ValueError(f"select must be one of {NAMES} or a function of a policy's record; got {select!r}")


def order_members(now: Verdicts, select: str, n: int, guarded: bool = True) -> np.ndarray:
    """
    The indices of the first ``n`` members.

    :param select: ``"diverse"``, ``"best"`` or ``"safest"``
    :param guarded: Whether the first, and in the default order the first ten, must have the evidence for their places
    """
    if not len(members := now.members):
        return members
    estimates, diverse = now.estimates, select == "diverse"
    keys = estimates.safety() if select == "safest" else (-estimates.mean,)
    order = np.lexsort([key[members] for key in (-now.evidence, *keys)])
    if diverse:
        order = order[np.argsort(estimates.uids[members[order]] != ANCHOR, kind="stable")]
    first = order[now.sure_of(1)[members[order]].argmax() if guarded else 0]
    if not diverse:
        return members[[first, *order[order != first]]][:n]
    points, chosen = now.positions.points[members], [first]
    if guarded:
        sure = np.flatnonzero(now.sure_of(TEN)[members])
        chosen = sure[farthest_first(points[sure], [int(sure.searchsorted(first))], TEN)].tolist()
    return members[farthest_first(points, chosen, n)]


def apply_key(select: Key, records: Sequence[Record]) -> np.ndarray:
    """The user's function of each record. Minus infinity, for which it may return None, excludes the policy."""
    keys = [np.asarray(-np.inf if key is None else key) for key in map(select, records)]
    for key in keys:
        if key.ndim or key.dtype.kind not in "biuf" or np.isnan(key):
            raise ValueError(
                f"The select function must return one number, not NaN, or None to exclude the policy; got {key}"
            )
    return np.array(keys, float)


def mean_distance(points: np.ndarray) -> float:
    """The root mean square distance between two different points."""
    return float(np.sqrt(2 * points.var(0, ddof=1).sum())) if len(points) > 1 else 0.0
