"""The Metropolis rule, with and without a screening stage."""

import numpy as np


def draw_thresholds(rng: np.random.Generator, log_ratios: np.ndarray) -> np.ndarray:
    """
    The gain in log utility that each candidate needs to be accepted.

    Drawing it before the candidate is scored gives the usual rule, and lets a hopeless evaluation end early.

    :param log_ratios: The log prior ratio plus the Hastings term
    """
    return -rng.standard_exponential(len(log_ratios)) - log_ratios


def delayed_correction(forward: float, backward: float) -> float:
    """
    What to add to the log acceptance ratio of a candidate that passed a screen, to keep the chain exact.

    :param forward: The screen's log ratio for this move
    :param backward: Its log ratio for the move back
    """
    return min(backward, 0) - min(forward, 0)
