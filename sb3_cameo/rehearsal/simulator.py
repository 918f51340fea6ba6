"""Policies as the learned model sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from sb3_cameo.archive.behaviour import Behaviours, squared_distances
from sb3_cameo.archive.farthest import greedy_picks
from sb3_cameo.policies.actor import Actor
from sb3_cameo.rehearsal.dynamics import MAX_COLUMNS, Dynamics
from sb3_cameo.rehearsal.imagination import imagine
from sb3_cameo.utility import MeanReturn

# A policy's worth is its mean less this many standard deviations, since a steady one is cheap to verify.
CAUTION = 0.2
# An episode is given up at this many times the usual loss: in a screening, and in an evaluation.
SCREENING_SLACK, EVALUATION_SLACK = 1.6, 2.2


@dataclass(eq=False)
class Individual:
    """
    A policy, and the figures of its imagined episodes.

    :param spread: Standard deviation of their values
    :param version: That of the model on which they were played
    :param tried: Whether it has been sent to the real env; likewise ``suggested`` to the generator
    """

    n_episodes: int
    version: int
    weights: np.ndarray
    mean: float
    spread: float
    length: float
    behaviour: np.ndarray
    tried: bool = False
    suggested: bool = False

    @property
    def worth(self) -> float:
        """Its mean, less an allowance for how much its episodes vary."""
        return self.mean - CAUTION * self.spread


class Simulator:
    """Measures policies on the model. ``usual`` is the return that each should come near."""

    def __init__(self, model: Dynamics, actor: Actor, behaviours: Behaviours, utility: MeanReturn):
        self.model, self.actor, self.behaviours, self.utility = model, actor, behaviours, utility
        #: The most that any real episode gained from some step on.
        self.max_rise = 0.0
        #: Imagined steps so far. Those of a large policy count for more.
        self.work = 0.0
        shared = sum(parameter.numel() for parameter in actor.policy.parameters()) - actor.n_weights
        self._step_cost = max(1, 0.8 + (actor.n_weights + shared / 10) / 1000)

    def screen(self, offspring: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """
        Each policy's mean return and behaviour over two episodes, whose starts are the same within a group.

        :param offspring: Weights, of shape (groups, policies, weights)
        """
        n_groups, size, _ = offspring.shape
        starts = self.model.replay.draw_starts(2 * n_groups).reshape(n_groups, 2, -1).repeat(size, 0)
        returns, _, behaviours = self._play(np.vstack(list(offspring)), starts, SCREENING_SLACK * usual.repeat(size))
        return returns.mean(1).reshape(n_groups, size), behaviours.reshape(n_groups, size, -1)

    def evaluate(self, weights: np.ndarray, usual: np.ndarray, n_episodes: int) -> list[Individual]:
        """Measure policies on the same fresh starts."""
        starts = np.tile(self.model.replay.draw_starts(n_episodes), (len(weights), 1, 1))
        returns, lengths, behaviours = self._play(weights, starts, EVALUATION_SLACK * usual)
        values = np.array([self.utility.values(row) for row in returns])
        rows = zip(weights, values.mean(1), values.std(1), lengths.mean(1), behaviours, strict=True)
        return [Individual(n_episodes, self.model.version, vector.copy(), *figures) for vector, *figures in rows]

    def _play(self, weights: np.ndarray, starts: np.ndarray, losses: np.ndarray) -> tuple[np.ndarray, ...]:
        (n, n_episodes, width), floors = starts.shape, np.minimum(losses, 0) - self.max_rise
        owners, starts = np.arange(n).repeat(n_episodes), starts.reshape(-1, width)
        parts = [
            imagine(self.model, self.actor, weights[owners[rows]], starts[rows], floors[owners[rows]])
            for rows in np.array_split(np.arange(len(owners)), -(-len(owners) // MAX_COLUMNS))
        ]
        self.work += self._step_cost * sum(part.work for part in parts)
        columns = list(zip(*parts, strict=True))[:4]
        returns, lengths, means, spreads = (np.concatenate(column).reshape(n, n_episodes, -1) for column in columns)
        width = self.behaviours.features.observation_width
        return returns[..., 0], lengths[..., 0], np.hstack([means.mean(1)[:, :width], spreads.mean(1)[:, :width]])


def positions_of(individuals: Sequence[Individual], scale: np.ndarray) -> np.ndarray:
    """Their behaviours, divided by ``scale``."""
    return np.array([individual.behaviour for individual in individuals]).reshape(-1, len(scale)) / scale


def squared_gaps(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """From each point to the nearest known one. With none known, all are equally far."""
    return squared_distances(points, known).min(1) if len(known) else np.full(len(points), 1e6)


def farthest(
    points: np.ndarray, known: np.ndarray, n: int, least: float = 0.0, appeal: np.ndarray | float = 1.0
) -> list[int]:
    """
    Up to ``n`` rows of ``points``, each the furthest from what is known and from those before it.

    :param least: The distance that a row must exceed
    :param appeal: Multiplies each row's squared distance
    """
    picks = greedy_picks(
        squared_gaps(points, known),
        lambda row: np.square(points - points[row]).sum(1),
        lambda gaps: (gaps > least**2) * gaps * appeal,
    )
    return list(islice(picks, n))
