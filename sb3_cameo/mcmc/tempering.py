"""Temperatures that follow the scores, and resampling."""

import numpy as np

COLDEST, HOTTEST = 0.01, 1.0


def score_spread(scores: np.ndarray) -> float:
    """How far the best score is above a typical worse one. Huge penalties and ties do not affect it."""
    gaps = scores.max() - scores
    gaps = gaps[gaps > 0]
    return float(np.median(gaps)) if len(gaps) else max(abs(float(scores[0])), 1e-30)


def ladder(n_chains: int) -> np.ndarray:
    """Each chain's temperature as a share of the spread. Any run of neighbours has both cold and hot chains."""
    heights = np.arange(n_chains) * (np.sqrt(5) - 1) / 2 % 1
    return COLDEST * (HOTTEST / COLDEST) ** heights


def resample(rng: np.random.Generator, log_weights: np.ndarray) -> int:
    """One index, drawn in proportion to exp(log_weights)."""
    return int(np.argmax(log_weights + rng.gumbel(size=len(log_weights))))
