"""Argument checks."""

import math
from numbers import Integral, Real
from typing import Any


def check_integer(name: str, value: Any, least: int = 1) -> int:
    """Return ``value`` as an int, or raise an error that names the argument. ``1e6`` counts as an integer."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}")
    return int(value)


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, above: bool = False) -> float:
    """Return ``value`` as a finite float from ``low`` (or ``above`` it) to ``high``, or raise an error."""
    real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not real or not low <= float(value) <= high or (above and value == low):
        bounds = "" if low == -math.inf else f" {'above' if above else 'of at least'} {low:g}"
        bounds += "" if high == math.inf else f" and at most {high:g}"
        raise ValueError(f"{name} must be a finite number{bounds}; got {value!r}")
    return float(value)


def check_cost_and_behaviour(cost: Any, behaviour: Any) -> None:
    """Refuse a cost signal or a behaviour descriptor of the wrong kind."""
    if not (cost is None or isinstance(cost, str) or callable(cost)):
        raise ValueError(f"cost must be a key of info or a function of info; got {cost!r}")
    if not (behaviour is None or callable(behaviour)):
        raise ValueError(f"behaviour must be a function of an episode; got {behaviour!r}")
