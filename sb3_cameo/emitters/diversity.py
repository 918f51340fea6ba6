"""The reward for behaving unlike the other policies (DOMiNO: Zahavy et al., 2023)."""

import numpy as np


class DiversityReward:
    """
    Follows where each policy of a population goes, and pays a step for moving it away from the others.

    :param size: The number of policies
    :param width: That of their observations' features
    """

    def __init__(self, size: int, width: int):
        #: For each policy: the mean and the mean square of its observations, and whether it has had an episode.
        self.moments, self.tracked = np.zeros((size, 2, width)), np.zeros(size, bool)
        #: The mean square of a step's cost.
        self.cost_square = 0.0

    def track(self, owner: int, seen: np.ndarray, rate: float) -> None:
        """Move a policy's moments this share of the way to those of an episode."""
        self.moments[owner] += rate * (np.array([seen.mean(0), np.square(seen).mean(0)]) - self.moments[owner])
        self.tracked[owner] = True

    def rewards(self, owner: int, seen: np.ndarray, avoided: np.ndarray) -> np.ndarray:
        """
        How far each step moves a policy's means and spreads from the others', the nearest most.

        :param avoided: Further behaviours to keep away from
        """
        means, squares = self.moments[:, 0], self.moments[:, 1]
        variances = np.maximum(squares - np.square(means), 0)
        unit = np.sqrt(variances[self.tracked].mean(0) + means[self.tracked].var(0) / 4) + 1e-3
        spreads = np.sqrt(variances) / unit
        points = np.hstack([means / unit, spreads])
        offsets = points[owner] - np.vstack([points[self.tracked], avoided / np.tile(unit, 2)])
        force = (offsets / (np.square(offsets).sum(1, keepdims=True) + 1e-4) ** 2).sum(0)
        on_means, on_spreads = np.split(force / (np.linalg.norm(force) + 1e-30), 2)
        # Both terms average to zero, so that ending an episode early or late gains nothing.
        deviations = ((seen - means[owner]) / unit).clip(-5, 5)
        widening = (np.square(deviations) - np.square(spreads[owner])) / (2 * np.maximum(spreads[owner], 0.5))
        return deviations @ on_means + widening @ on_spreads

    def with_costs(self, owner: int, rewards: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Every other policy differs by having a lower cost, each more so than the last, which spans the front."""
        self.cost_square += (float(np.square(costs).mean()) - self.cost_square) / 32
        share = owner % 2 * owner / (len(self.tracked) - 1)
        return (1 - share) * rewards - share * costs / (self.cost_square**0.5 or 1)
