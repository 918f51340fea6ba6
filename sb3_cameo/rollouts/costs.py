"""The user's cost signal."""

import math
import warnings
from collections.abc import Callable
from typing import Any

Cost = str | Callable[[dict[str, Any]], float]


def check_cost(total: float) -> None:
    """Refuse a NaN or infinite sum of costs."""
    if not math.isfinite(total):
        raise ValueError("The cost signal was NaN or infinite.")


def warn_of_missing_key(cost: Cost | None) -> None:
    """A key may be given only when something goes wrong, so one that is never seen cannot be refused."""
    warnings.warn(
        f"No step's info has held the cost key {cost!r}, so the cost is unknown and mean_cost is NaN. Check its "
        f"spelling. If the env gives it only rarely, pass cost=lambda info: info.get({cost!r}, 0).",
        stacklevel=4,
    )
