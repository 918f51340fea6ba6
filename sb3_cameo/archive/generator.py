"""A generative model of the set."""

from dataclasses import dataclass, field

import numpy as np
from stable_baselines3.common.policies import BasePolicy

from sb3_cameo.archive.verdicts import Verdicts
from sb3_cameo.policies.batch import Player

RANK = 4
# A span is chosen among this many candidates, the nearest in behaviour.
N_NEAR = 48
# Members further from a centre than this share of its length come from other chains, whose units do not line up.
REACH = 0.6
# Noise on every weight, relative to its size.
JITTER = 0.02
MIN_SPREAD, MAX_SPREAD = 0.15, 1.0
# The spread settles where one draw in this many fails.
FAILS_ONE_IN = 16
# Draws behind the success rate, and the episodes of each.
N_PROBES, PROBE_EPISODES = 64, 6


class Generated(list[BasePolicy]):
    """A list of policies, and the ``success_rate`` of the generator that drew them: NaN if it was never tried."""

    success_rate: float


@dataclass
class Generator:
    """
    A mixture of low-rank Gaussians, one at each member, spanned by the directions to its nearest members.

    Its one free parameter, ``spread``, is fitted while learning, by running a few draws.

    :param successes: Whether each of the latest draws was near-optimal
    """

    spread: float = 0.3
    successes: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    @property
    def success_rate(self) -> float:
        """The share of recent draws whose mean return was within a standard error of the level, or above it."""
        return float(self.successes.mean()) if len(self.successes) else np.nan

    def draw(self, rng: np.random.Generator, now: Verdicts, n: int) -> list[Player]:
        """``n`` new policies. There must be a member, or one that awaits a new verdict."""
        # Every member is used once before any is used twice.
        members = now.members if len(now.members) else np.flatnonzero(now.estimates.ex_member)
        chosen, draws = np.resize(rng.permutation(members), n), []
        neighbours = {row: span_around(now, row, members, RANK) for row in set(chosen.tolist())}
        for row in chosen.tolist():
            centre, steps = now.candidates[row], neighbours[row]
            weights = centre.evidence.weights
            offset = rng.normal(0.5, 1, len(steps)) / RANK**0.5 @ steps
            offset += JITTER * np.abs(weights) * rng.standard_normal(len(weights))
            draws.append(Player(centre.actor, (weights + self.spread * offset).astype(np.float32)))
        return draws

    def observe(self, values: np.ndarray, level: float) -> None:
        """Learn from the episodes of one draw."""
        success = values.mean() + values.std(ddof=1) / np.sqrt(len(values)) >= level
        self.successes = np.append(self.successes, success)[-N_PROBES:]
        self.spread = float(np.clip(self.spread * 0.7 ** (-1 / FAILS_ONE_IN if success else 1), MIN_SPREAD, MAX_SPREAD))


def span_around(now: Verdicts, row: int, among: np.ndarray, rank: int) -> np.ndarray:
    """The steps in weight space from a candidate to the nearest of some others whose hidden units line up with its."""
    centre, points = now.candidates[row], now.positions.points
    near = among[np.argsort(np.square(points[among] - points[row]).sum(1), kind="stable")[:N_NEAR]]
    others = [now.candidates[index] for index in near.tolist() if index != row]
    weights = centre.evidence.weights
    steps = np.reshape([each.evidence.weights for each in others if each.actor is centre.actor], (-1, len(weights)))
    steps = steps - weights
    lengths = np.square(steps).sum(1)
    nearest = np.argsort(lengths, kind="stable")[:rank]
    return steps[nearest[lengths[nearest] <= REACH**2 * (weights @ weights)]]
