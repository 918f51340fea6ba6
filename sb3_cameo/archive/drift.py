"""Notices from one policy's returns that the env has changed."""

import numpy as np

# A change needs this log likelihood ratio. Runs make millions of looks, and a false alarm costs the whole set.
ALARM = 18.0
# A policy needs this many episodes before a later one can be a surprise. Longer streaks than this are not followed.
MIN_BEFORE, MAX_STREAK = 4, 512


def has_changed(returns: np.ndarray) -> bool:
    """Whether, by a G-test, the last 4, 8, 16... returns lie above or below a midpoint more often than those before."""
    n = len(returns)
    recent = np.unique([*2 ** np.arange(2, max(n, 4).bit_length()), streak(returns)])
    if not len(recent := recent[(recent >= 4) & (recent <= n - MIN_BEFORE)]) or np.ptp(returns) == 0:
        return False
    sums, before = returns.cumsum(), n - recent
    midpoints = (sums[before - 1] / before + (sums[-1] - sums[before - 1]) / recent) / 2
    above = (returns > midpoints[:, None]).cumsum(1)
    early, total = above[np.arange(len(recent)), before - 1], above[:, -1]
    ratios = _log_likelihood(early, before) + _log_likelihood(total - early, recent) - _log_likelihood(total, n)
    return bool(ratios.max() >= ALARM)


def streak(returns: np.ndarray) -> int:
    """How many of the last returns all lie beyond every one before them. It is worth running more of such a policy."""
    longest = 0
    for signed in (returns, -returns):
        beyond = np.maximum.accumulate(signed[::-1])[-2::-1] < np.minimum.accumulate(signed)[:-1]
        beyond[: max(MIN_BEFORE, len(returns) - MAX_STREAK) - 1] = False
        longest = max(longest, len(beyond) - int(beyond.argmax()) if beyond.any() else 0)
    return longest


def _log_likelihood(hits: np.ndarray, n: np.ndarray | int) -> np.ndarray:
    return sum(count * np.log(np.maximum(count, 1) / n) for count in (hits, n - hits))  # type: ignore[return-value]
