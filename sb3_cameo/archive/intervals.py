"""Confidence intervals for the mean of a bounded quantity, by inverting a betting test."""

import numpy as np

# The shares of its wealth that each of several bettors stakes, and the wealth that rules a mean out on one side.
STAKES, RULED_OUT = np.array([0.95, 0.7, 0.35, 0.12, 0.04, 0.01])[:, None], 40
BISECTIONS = 20


def interval(values: np.ndarray, least: float, most: float) -> tuple[float, float]:
    """
    A 95% interval for the mean, which holds however the number of values was chosen.

    :param least: The lowest value possible; likewise ``most``
    """
    if least == most and (values == least).all():
        return float(least), float(least)
    values, counts = np.unique(values, return_counts=True)
    return _lower(values, counts, min(least, values[0])), -_lower(-values, counts, -max(most, values[-1]))


def _lower(values: np.ndarray, counts: np.ndarray, least: float) -> float:
    excess = values - least
    low, high = 0.0, float(excess @ counts / counts.sum())
    for _ in range(BISECTIONS if high > 0 else 0):
        middle = (low + high) / 2
        wealth = np.exp(np.minimum(np.log1p(STAKES * (excess / middle - 1)) @ counts, 50)).sum() / len(STAKES)
        low, high = (middle, high) if wealth >= RULED_OUT else (low, middle)
    return float(least + low)
